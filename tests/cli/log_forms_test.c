/* However a log was saved, it trains the model that the clean file does. */
#include <string.h>

#include "shell.h"

#define TRAIN "stepwell train --json --batch 32 --numeric 3,4"

static learnt clean;

/* 200 rows, which is more than the reader looks at to find the layout. */
static int write_clean_log(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    run(0, "%s",
        "awk 'BEGIN { print \"label,user,count,price,city,shop\"; for (i = 0; i < 200; i++)"
        " printf \"%d,u%d,%s,%d.5,%s,%d\\n\", i % 3 == 1, i % 41, i % 7 ? i * 13 - 20 : \"\","
        " i % 23, i % 5 ? \"town \" i % 4 : \"\", 260 + i % 9 }' > clean.csv");
    run(0, TRAIN " clean.csv");
    clean = latest_learnt();
    return number_field("examples") == 200 ? 0 : -1;
}

/* `filter` turns the clean log into another form of it. */
static void assert_same_log(const char *filter) {
    run(0, "(%s) < clean.csv > form && ! cmp -s clean.csv form && " TRAIN " form", filter);
    assert_learnt(clean);
}

static void assert_other_log(const char *filter) {
    run(0, "(%s) < clean.csv > form && " TRAIN " form", filter);
    assert_string_not_equal(latest_learnt().text, clean.text);
}

TEST(tabs_and_semicolons_separate_as_commas_do) {
    assert_same_log("tr , '\\t'");
    assert_same_log("tr , ';'");
    assert_same_log("echo 'sep=;'; tr , ';'");
    assert_same_log("sed 's/$/,/'");
}

TEST(any_line_end_is_read) {
    assert_same_log("sed 's/$/\\r/'");
    assert_same_log("tr '\\n' '\\r'");
    assert_same_log("head -c -1");
}

TEST(quotes_and_padding_are_not_part_of_a_cell) {
    assert_same_log("sed 's/[^,]*/\"&\"/g'");
    assert_same_log("sed 's/,/ , /g'");
    assert_same_log("sed 's/[^,]*/\" &\"/g'");
    assert_same_log("sed 's/[^,]*/\"& \"/g'");
}

TEST(a_byte_order_mark_is_dropped) {
    assert_same_log("printf '\\357\\273\\277'; cat");
    assert_same_log("printf '\\357\\273\\277'; sed 1d");
}

TEST(gzip_is_recognised_by_its_content) {
    assert_same_log("gzip");
    assert_same_log("head -n 90 clean.csv | gzip; sed 1,90d | gzip");
    run(0, "gzip < clean.csv | " TRAIN " -");
    assert_learnt(clean);
}

TEST(a_header_is_optional) {
    assert_same_log("sed 1d");
    assert_same_log("sed 1d | tr , '\\t'");
    assert_same_log("echo 0,1,2,3,4,5; sed 1d");
    assert_same_log("echo bought,a,b,c,d,e; sed 1d");
}

TEST(titles_and_empty_rows_are_skipped) {
    assert_same_log("echo 'Clicks in May'; echo; cat");
    assert_same_log("echo 'Clicks in May,,,,,'; echo ',,,,,'; cat");
    assert_same_log("echo 'Exported on May 3, 2024; draft'; cat");
    assert_same_log("sed G; echo ',,,,,'; echo '  '");
    assert_same_log("echo 'Clicks in May'; sed 1d");
    assert_contains(latest.err, "form:1: skipped as a title");
}

TEST(a_number_is_the_same_however_it_is_written) {
    assert_same_log("sed '2,$s/$/.0/'");
    assert_same_log("sed 's/,260$/,2.6e+02/'");
    assert_same_log("sed 's/\\.5,/.500e0,/'");
    assert_same_log("tr ,. ';,'");
    run(0, "tr ,. '\\t,' < clean.csv | " TRAIN " --decimal comma -");
    assert_learnt(clean);
}

TEST(a_missing_number_may_be_spelt_out) {
    assert_same_log("sed 's/\\(u[0-9]*\\),,/\\1,NA,/'");
    assert_same_log("sed 's/\\(u[0-9]*\\),,/\\1,nan,/'");
    assert_same_log("sed 's/\\(u[0-9]*\\),,/\\1,\\\\N,/'");
}

TEST(labels_may_be_signed_or_written_as_reals_or_words) {
    assert_same_log("sed 's/^0,/No,/; s/^1,/Yes,/'");
    assert_same_log("sed '1d; s/^0,/FALSE,/; s/^1,/true,/'");
    assert_same_log("sed 's/^0,/-1,/; s/^1,/+1,/'");
    assert_same_log("sed 's/^\\([01]\\),/\\1.0,/'");
}

TEST(a_changed_cell_changes_the_model) {
    assert_other_log("sed '150s/,u/,U/'");
    assert_other_log("sed '150s/$/.1/'");
    assert_other_log("sed '2s/^0/1/'");
}

TEST(a_log_may_be_split_or_joined) {
    assert_same_log("head -n 51 clean.csv; sed 2,51d");
    run(0, "head -n 51 clean.csv > a; sed 1,51d clean.csv | tr , '\\t' | gzip > b; " TRAIN " a b");
    assert_learnt(clean);
}

TEST(columns_are_chosen_by_name_or_number) {
    run(0, "awk -F, -v OFS=, '{ print NR == 1 ? \"id\" : NR, $2, $3, $4, $1, $5, $6 }' clean.csv"
           " > moved");
    run(0,
        "stepwell train moved --json --batch 32 --label LABEL --ignore id --numeric count,price");
    assert_learnt(clean);
    run(0, "sed 1d moved | stepwell train - --json --batch 32 --label 5 --ignore 1 --numeric 3-4");
    assert_learnt(clean);
}

TEST(a_later_files_columns_are_matched_by_name) {
    run(0, TRAIN " clean.csv --test clean.csv");
    learnt in_order = latest_learnt();
    run(0, "awk -F, -v OFS=, '{ print $6, $5, $4, $3, $2, $1 }' clean.csv > reversed; " TRAIN
           " clean.csv --test reversed");
    assert_learnt(in_order);
}

TEST(a_quoted_cell_may_hold_separators_quotes_and_line_ends) {
    run(0, "%s",
        "printf 'label,a,b\\n1,\"x,y\",k\\n0,\"x\\ny\",k\\n1,\"5\"\" disk\",k\\n0,5\" disk,k\\n' |"
        " stepwell train - --json");
    assert_int_equal(number_field("examples"), 4);
    assert_int_equal(number_field("keys"), 4);
}

TEST(ids_too_long_for_a_double_stay_apart) {
    run(0, "%s",
        "printf '1,10000094181510942731\\n0,10000094181510942732\\n1,10000094181510942731.0\\n"
        "0,1e500123\\n1,1e500124\\n' | stepwell train - --json");
    assert_int_equal(number_field("keys"), 4);
}

TEST(rows_may_straddle_the_pieces_in_which_a_file_is_read) {
    run(0, "stepwell sample --rows 40000 > long; stepwell train long --json --dim 0");
    learnt plain = latest_learnt();
    run(0, "sed 's/[^,]*/\"&\"/g; s/$/\\r/' long | gzip -1 | stepwell train - --json --dim 0");
    assert_learnt(plain);
}

/* Far more numbers than are remembered, in spellings on both sides of the longest that is. */
TEST(a_number_is_not_confused_with_those_before_it) {
    run(0, "seq 0 30000 | sed s/^/1,-/ > short; stepwell train short --json --numeric 2");
    assert_int_equal(number_field("keys"), 30001);
    run(0, "cat short short | stepwell train - --json --numeric 2");
    learnt twice = latest_learnt();
    run(0, "(sed 's/-/-000/' short; sed 's/$/.00/' short) | stepwell train - --json --numeric 2");
    assert_learnt(twice);
}

TEST(cells_of_any_length_differ_by_their_last_byte) {
    run(0, "%s",
        "for n in $(seq 40); do printf '1,%*sa\\n0,%*sb\\n' $n '' $n ''; done | tr ' ' x |"
        " stepwell train - --json");
    assert_int_equal(number_field("keys"), 80);
}

TEST(a_point_that_may_group_thousands_is_never_guessed_silently) {
    assert_refused(1, "printf 'y;n\\n1;7\\n0;1.382\\n' | stepwell train - --numeric n",
                   "standard input:3: '1.382' in column 2 ('n') is ambiguous");
    run(0, "%s", "printf 'y\\tn\\n1\\t7\\n0\\t1.382\\n' | stepwell train - --numeric n");
    assert_contains(latest.err, "warning: standard input:3: '1.382' in column 2");

    static const char *const settled[] = {
        "printf 'y;n\\n1;7\\n0;1.382\\n' | stepwell train - --numeric n --decimal point",
        "printf 'y;n\\n1;7.5\\n0;1.382\\n' | stepwell train - --numeric n",
        "printf 'y\\tn\\n1\\t0.125\\n0\\t1.382\\n' | stepwell train - --numeric n",
        "printf 'y,n\\n1,7\\n0,1.382\\n' | stepwell train - --numeric n",
    };
    for (size_t i = 0; i < COUNT_OF(settled); i++) {
        run(0, "%s", settled[i]);
        assert_null(strstr(latest.err, "1.382"));
    }
}

TEST(a_fraction_is_one_category_under_either_decimal_mark) {
    run(0, "stepwell train clean.csv --json");
    learnt with_points = latest_learnt();
    run(0, "tr ,. ';,' < clean.csv | stepwell train - --json");
    assert_learnt(with_points);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tabs_and_semicolons_separate_as_commas_do),
        cmocka_unit_test(any_line_end_is_read),
        cmocka_unit_test(quotes_and_padding_are_not_part_of_a_cell),
        cmocka_unit_test(a_byte_order_mark_is_dropped),
        cmocka_unit_test(gzip_is_recognised_by_its_content),
        cmocka_unit_test(a_header_is_optional),
        cmocka_unit_test(titles_and_empty_rows_are_skipped),
        cmocka_unit_test(a_number_is_the_same_however_it_is_written),
        cmocka_unit_test(a_missing_number_may_be_spelt_out),
        cmocka_unit_test(labels_may_be_signed_or_written_as_reals_or_words),
        cmocka_unit_test(a_changed_cell_changes_the_model),
        cmocka_unit_test(a_log_may_be_split_or_joined),
        cmocka_unit_test(columns_are_chosen_by_name_or_number),
        cmocka_unit_test(a_later_files_columns_are_matched_by_name),
        cmocka_unit_test(a_quoted_cell_may_hold_separators_quotes_and_line_ends),
        cmocka_unit_test(ids_too_long_for_a_double_stay_apart),
        cmocka_unit_test(rows_may_straddle_the_pieces_in_which_a_file_is_read),
        cmocka_unit_test(a_number_is_not_confused_with_those_before_it),
        cmocka_unit_test(cells_of_any_length_differ_by_their_last_byte),
        cmocka_unit_test(a_point_that_may_group_thousands_is_never_guessed_silently),
        cmocka_unit_test(a_fraction_is_one_category_under_either_decimal_mark),
    };
    return cmocka_run_group_tests(tests, write_clean_log, leave_scratch_folder);
}
