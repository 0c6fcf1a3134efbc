/* A log that cannot be read gets a message with its file, its line and the cause. */
#include <string.h>

#include "shell.h"

/* `content` is a format for the shell's printf. */
static void assert_bad_log(const char *content, const char *flags, const char *message) {
    run(1, "printf -- '%s' > log.csv; stepwell train log.csv %s", content, flags);
    assert_contains(latest.err, message);
    assert_string_equal(latest.out, "");
}

TEST(a_bad_label_is_named) {
    assert_bad_log("label,a\\n1,x\\n2,y\\n", "",
                   "log.csv:3: '2' in column 1 ('label') is not a label");
    assert_bad_log("1,x\\n0,x\\n,y\\n", "", "log.csv:3: '' in column 1 is not a label");
    assert_bad_log("1,x\\n0,x\\n-1,y\\n", "", "log.csv:3: '-1' in column 1 is a third label");
}

TEST(a_bad_first_row_is_not_mistaken_for_a_header_or_title) {
    assert_bad_log("NaN,a,b\\n1,c,d\\n0,e,f\\n", "", "log.csv:1: 'NaN' in column 1");
    assert_bad_log("oops,12,13\\n1,14,15\\n0,16,17\\n", "", "log.csv:1: 'oops' in column 1");
    assert_bad_log("1,a\\n1,c,d\\n0,e,f\\n", "", "log.csv:1: the row has 2 columns");
}

TEST(a_bad_number_is_named) {
    assert_bad_log("label,n\\n1,3\\n0,12kg\\n", "--numeric n",
                   "log.csv:3: '12kg' in column 2 ('n') is not a number");
    assert_bad_log("1,3\\n0,\"1,382\"\\n", "--numeric 2", "log.csv:2: '1,382'");
    assert_bad_log("1,3\\n0,1e999\\n", "--numeric 2", "log.csv:2: '1e999'");
    assert_bad_log("1,3\\n0,0x10\\n", "--numeric 2", "log.csv:2: '0x10'");
}

TEST(a_row_of_another_width_is_named) {
    assert_bad_log("label,a,b\\n1,x,y\\n0,x\\n1,x,y\\n", "",
                   "log.csv:3: the row has 2 columns, but the header has 3");
    assert_bad_log("1,x\\n0,y\\n1,x,z\\n", "",
                   "log.csv:3: the row has 3 columns, but other rows have 2");
}

TEST(lines_are_counted_as_an_editor_does) {
    assert_bad_log("Title\\r\\n\\r\\nlabel,a\\r\\n1,\"two\\r\\nlines\"\\r\\n\\r\\n7,x\\r\\n", "",
                   "log.csv:7: '7'");
    assert_bad_log("1,a\\r0,b\\r\\r7,x\\r", "", "log.csv:4: '7'");
    assert_refused(1,
                   "stepwell sample --rows 40000 | sed '39000s/^./x/; s/$/\\r/' | gzip -1 > log.gz;"
                   " stepwell train log.gz --dim 0",
                   "log.gz:39000: 'x'");
}

TEST(an_unclosed_quote_is_named_where_it_opens) {
    assert_bad_log("label,a\\n1,x\\n0,\"y\\n1,z\\n", "", "log.csv:3: a quote in this row");
    assert_bad_log("label,a\\n1,x\\n0,\"y\\n1,\"z\"\\n", "", "log.csv:3: a quote in this row");
}

TEST(control_characters_in_a_message_are_escaped) {
    assert_bad_log("1,a\\n0,b\\n\\033[2J,c\\n", "", "'\\x1b[2J'");
}

TEST(a_file_without_data_is_refused) {
    assert_bad_log("", "", "log.csv:1: the file is empty");
    assert_bad_log("label,a\\n", "", "log.csv:2: the file ends without a row of data");
    assert_bad_log("1|a\\n0|b\\n", "", "log.csv:1: found only one column");
    assert_refused(1, "stepwell train absent.csv", "absent.csv: cannot open it: No such file");
    assert_refused(1, "stepwell train .", "this is a folder");
}

TEST(what_is_not_utf8_text_is_refused) {
    assert_bad_log("\\377\\3761\\0,\\0a\\0", "", "log.csv:1: the text is UTF-16");
    assert_bad_log("1,a\\n0,b\\0c\\n", "", "log.csv:2: a zero byte");
}

TEST(a_damaged_gzip_file_is_not_taken_for_a_short_one) {
    run(0, "stepwell sample --rows 2000 | gzip > whole.gz");
    assert_refused(1, "head -c 9000 whole.gz > cut.gz; stepwell train cut.gz",
                   "the gzip data is truncated");
    assert_refused(1, "(head -c -8 whole.gz; printf 12345678) | stepwell train -",
                   "the gzip data is damaged");
    assert_refused(1, "stepwell sample --rows 40000 | gzip -1 | head -c -4 | stepwell train -",
                   "standard input:40002: the gzip data is truncated");
}

TEST(a_row_at_the_limits_is_read_and_one_past_them_is_not) {
    static const char long_row[] =
        "(echo 1,a; printf 0,; head -c %d /dev/zero | tr '\\0' x; echo) | stepwell train -";
    run(0, long_row, 1024 * 1024 - 2);
    run(1, long_row, 1024 * 1024 - 1);
    assert_contains(latest.err, "standard input:2: the line is longer than the limit of 1 MiB");

    static const char wide_rows[] = "(seq -s, 1 %d; seq -s, 1 %d) | stepwell train - --json";
    run(0, wide_rows, 4096, 4096);
    assert_int_equal(number_field("keys"), 4095);
    run(1, wide_rows, 4097, 4097);
    assert_contains(latest.err, "standard input:1: the row has more than the limit of 4,096");
}

/* These inputs never end, so a reader that waited for the end of the row would not either. */
TEST(an_endless_row_is_refused_without_reading_on) {
    assert_refused(1, "yes | tr -d '\\n' | timeout 100 stepwell train -", "limit of 1 MiB");
    assert_refused(1, "(echo 1,a; echo 0,b; yes 1, | tr -d '\\n') | timeout 100 stepwell train -",
                   "standard input:3: the line is longer than the limit");
    assert_refused(1, "(echo 1,a; echo '0,\"b'; yes 1,c) | timeout 100 stepwell train -",
                   "standard input:2: a quote in this row is not closed");
}

TEST(a_test_file_that_does_not_fit_is_refused_before_training) {
    run(0, "echo label,town > test.csv; echo 1,x >> test.csv; echo 1,x,y > wide.csv");
    assert_refused(1, "(echo label,city; yes 1,x) | timeout 100 stepwell train - --test test.csv",
                   "test.csv:1: the header lacks the column 'city'");
    assert_refused(1, "yes 1,x | timeout 100 stepwell train - --test wide.csv",
                   "wide.csv:1: the file has 3 columns, but standard input has 2");
    assert_refused(1, "yes 1,x | timeout 100 stepwell train - --test absent.csv", "absent.csv");
}

TEST(a_first_row_without_its_label_points_to_the_flag) {
    assert_bad_log("id,plan,left\\nC7,basic,no\\nC8,plus,yes\\n", "",
                   "name the label's column with --label: perhaps column 3 ('left')");
    assert_bad_log("id,left\\nC7,stayed\\nC8,went\\n", "--label left", "write the labels so");
    run(0, "(echo y,a; echo 1,x) > labelled.csv; (echo a,b; echo x,z) > unlabelled.csv");
    assert_refused(1, "stepwell train labelled.csv --test unlabelled.csv", "'stepwell predict'");
}

TEST(another_format_is_named_with_the_way_to_read_it) {
    assert_bad_log("PK\\3\\4\\24\\0", "", "such as .xlsx, or a zip archive; save the sheet as CSV");
    assert_bad_log("\\320\\317\\21\\340\\241", "", "an .xls workbook");
    assert_bad_log("PAR1\\25\\4", "", "a Parquet file");
    assert_bad_log("(\\265/\\375\\4", "", "'zstd -dc'");
    assert_bad_log("\\3757zXZ\\0", "", "'xz -dc'");
    assert_bad_log("BZh91AY&SY\\1", "", "'bzip2 -dc'");
    static const char json[] = "log.csv:1: this is JSON or JSON lines; convert it to CSV";
    assert_bad_log("{\"label\":1,\"a\":\"x\"}\\n{\"label\":0,\"a\":\"y\"}\\n", "", json);
    assert_bad_log("\\357\\273\\277{ \"label\": 1, \"a\": NaN } \\r\\n", "", json);
    assert_bad_log("[\\n\\t{\\n\\t\\t\"label\": 1\\n\\t}\\n]\\n", "", json);
    run(0, "%s",
        "printf '{\"a\":1}\\t1\\t{}\\n{\"a\":2}\\t0\\t{}\\n' | stepwell train - --label 2");
    run(0, "(echo PAR1,PK; echo 1,a) | stepwell train -");
}

TEST(fractions_that_no_bucket_gathers_get_a_warning) {
    run(0, "%s",
        "awk 'BEGIN { print \"y,stars,price,rate\"; for (i = 0; i < 99; i++)"
        " print i % 2 \",\" i % 5 \".5,\" i + 3 \".25,0.\" i 1 }' > amounts.csv");
    run(0, "stepwell train amounts.csv");
    assert_contains(latest.err,
                    "column 3 ('price') holds numbers such as 3.25 (like 1 more column)");
    assert_contains(latest.err, "in --numeric, and round or rescale any that are not above 2");
    run(0, "stepwell train amounts.csv --numeric price,rate");
    assert_contains(latest.err, "column 4 ('rate') holds numbers such as 0.01, and");
    run(0, "stepwell train amounts.csv --numeric price --ignore rate");
    assert_null(strstr(latest.err, "warning"));
}

TEST(rows_sorted_by_their_label_get_a_warning) {
    run(0, "stepwell sample --rows 600 | sed 1d > mixed.csv; stepwell train mixed.csv");
    assert_null(strstr(latest.err, "warning"));
    run(0, "sort mixed.csv > sorted.csv; stepwell train sorted.csv --epochs 2");
    assert_contains(latest.err, "warning: the rows are sorted by their label");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_label_is_named),
        cmocka_unit_test(a_bad_first_row_is_not_mistaken_for_a_header_or_title),
        cmocka_unit_test(a_bad_number_is_named),
        cmocka_unit_test(a_row_of_another_width_is_named),
        cmocka_unit_test(lines_are_counted_as_an_editor_does),
        cmocka_unit_test(an_unclosed_quote_is_named_where_it_opens),
        cmocka_unit_test(control_characters_in_a_message_are_escaped),
        cmocka_unit_test(a_file_without_data_is_refused),
        cmocka_unit_test(what_is_not_utf8_text_is_refused),
        cmocka_unit_test(a_damaged_gzip_file_is_not_taken_for_a_short_one),
        cmocka_unit_test(a_row_at_the_limits_is_read_and_one_past_them_is_not),
        cmocka_unit_test(an_endless_row_is_refused_without_reading_on),
        cmocka_unit_test(a_test_file_that_does_not_fit_is_refused_before_training),
        cmocka_unit_test(a_first_row_without_its_label_points_to_the_flag),
        cmocka_unit_test(another_format_is_named_with_the_way_to_read_it),
        cmocka_unit_test(fractions_that_no_bucket_gathers_get_a_warning),
        cmocka_unit_test(rows_sorted_by_their_label_get_a_warning),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
