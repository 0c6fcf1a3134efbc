/* predict gives what train --test scored, whatever form the log or the checkpoint has. */
#include <stdio.h>
#include <string.h>

#include "shell.h"

/* Makes the sample's ids words, and puts the label third, behind a column to ignore. */
#define RESHAPE                                                                        \
    "awk -F, -v OFS=, 'NR == 1 { print \"id,user,label,site,position,device\"; next }" \
    " { print NR, \"u\" $2, $1, \"s\" $6, $10, \"d\" $9 }'"
#define NO_LABEL "cut -d, -f1,2,4-"

static quality reported;

static int train_models(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    run(0, "stepwell sample --rows 4000 | " RESHAPE
           " > log.csv; stepwell sample --rows 600 --seed 1 | " RESHAPE " > test.csv;"
           " stepwell train log.csv --test test.csv --json --save model --dim 255 --label label "
           "--ignore id --numeric position");
    reported = (quality){number_field("test_auc"), number_field("test_log_loss")};
    run(0, "sed 1d log.csv | stepwell train - --save unnamed --dim 255 --label 3 --ignore 1 "
           "--numeric 5");
    run(0, "stepwell predict model test.csv > expected");
    return 0;
}

/* `filter` turns the test log into another form of it. */
static void assert_same(const char *model, const char *filter) {
    run(0, "(%s) < test.csv > form && stepwell predict %s form > given && cmp given expected",
        filter, model);
}

static void assert_form_refused(const char *filter, const char *message) {
    run(1, "(%s) < test.csv > form; stepwell predict model form", filter);
    assert_contains(latest.err, message);
    assert_string_equal(latest.out, "");
}

TEST(the_probabilities_give_the_figures_that_train_reported) {
    run(0, "sed 1d test.csv | cut -d, -f3 > labels");
    quality predicted = measure_quality("expected", "labels");
    assert_near(predicted.auc, reported.auc, 3e-4);
    assert_near(predicted.log_loss, reported.log_loss, 1e-8);
}

TEST(the_label_and_the_header_may_each_be_absent) {
    static const char *const filters[] = {
        "cat",
        "sed 1d",
        NO_LABEL,
        "sed 1d | " NO_LABEL,
        "sed '2,$s/,[01],/,,/'",
        "sed '1d; s/,[01],/,?,/'",
        "sed '1d; s/$/,/'",
        "sed '1d; s/$/,/' | " NO_LABEL,
        "echo Tuesday; " NO_LABEL " | tr , ';' | sed 's/$/\\r/'",
    };
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        assert_same("model", filters[i]);
        assert_string_equal(latest.err, "");
        assert_same("unnamed", filters[i]);
    }
}

TEST(named_columns_may_move_and_others_may_come_and_go) {
    assert_same("model", "awk -F, -v OFS=, '{ print $6, NR == 1 ? \"note\" : \"x\", $5, $4, $2 }' "
                         "| sed '1s/.*/\\U&/'");
}

TEST(several_logs_are_scored_in_order) {
    run(0, "head -n 100 test.csv > a; sed 1,100d test.csv | " NO_LABEL
           " | gzip | stepwell predict model a - | cmp - expected");
}

TEST(a_first_row_of_words_is_told_from_a_header) {
    run(0, "%s",
        "printf '1,red,paris\\n0,blue,rome\\n' | stepwell train - --save words;"
        " printf '1,red,oslo\\n0,pink,lima\\n' | stepwell predict words - > two");
    run(0, "%s", "printf 'red,oslo\\npink,lima\\n' | stepwell predict words - | cmp - two");
    assert_string_equal(latest.err, "");
    run(0, "%s",
        "printf 'colour,city\\nred,oslo\\npink,lima\\n' | stepwell predict words - | cmp - two");
    assert_contains(latest.err, "standard input:1: skipped as a header");
}

TEST(a_model_of_one_feature_takes_one_column) {
    run(0, "cut -d, -f3,6 log.csv | stepwell train - --save one; cut -d, -f3,6 test.csv | stepwell "
           "predict one - > with");
    run(0, "cut -d, -f6 test.csv | stepwell predict one - | cmp - with");
    run(0, "cut -d, -f6 test.csv | sed 1d | stepwell predict one - | cmp - with");
}

TEST(names_that_are_not_utf8_survive_a_save) {
    run(0, "%s",
        "printf 'label,caf\\351,caf\\350\\n1,a,b\\n' > latin.csv; stepwell train latin.csv --save "
        "latin;"
        " stepwell predict latin latin.csv > straight;"
        " printf 'caf\\350,caf\\351\\nb,a\\n' | stepwell predict latin - | cmp - straight");
}

TEST(the_decimal_mark_is_the_models_unless_given) {
    run(0, "%s",
        "printf '1\\t2,5\\n0\\t90\\n' > comma.tsv; stepwell train comma.tsv --numeric 2 --decimal "
        "comma"
        " --save comma && stepwell predict comma comma.tsv > commas");
    run(0, "tr , . < comma.tsv | stepwell predict comma - --decimal point | cmp - commas");
}

TEST(columns_that_do_not_fit_are_refused_with_the_cause) {
    assert_form_refused("sed 1s/site/cite/", "form:1: the header lacks the column 'site', which "
                                             "the saved model's log has; did you mean 'cite'?");
    assert_form_refused("cut -d, -f1-5", "the header lacks the column 'device'");
    assert_form_refused("echo a,b,c,d,e; sed 1d | " NO_LABEL, "the header lacks the column 'user'");
    assert_form_refused(
        "sed 1d | cut -d, -f1-4",
        "the file has 4 columns, but the model was trained on 6, or 5 without the label");
    assert_form_refused("sed 1d | cut -d, -f1-5",
                        "column 3 holds labels, so the file has one column too few");
    assert_form_refused("sed '1d; s/$/,x/' | " NO_LABEL,
                        "column 3 holds no labels, so the file has one column too many");
    assert_refused(1, "cut -d, -f1-5 test.csv > form; stepwell predict model test.csv form",
                   "form:1: ");
}

TEST(a_bad_row_is_a_failure_with_its_line) {
    run(1, "sed '400s/$/,x/' test.csv | stepwell predict model - > some");
    assert_contains(latest.err, "standard input:400: the row has 7 columns");
    run(0, "head -n $(wc -l < some) expected | cmp - some");
}

TEST(any_budget_and_format_gives_the_same_probabilities) {
    run(0, "stepwell convert model m.safetensors && stepwell convert model m.ckpt");
    assert_same("model --offload-cpu-size 2MB", "cat");
    assert_same("m.safetensors --offload-cpu-size 2MB", "cat");
    assert_same("m.ckpt", "cat");
}

TEST(the_optimizers_state_takes_no_memory) {
    run(0, "stepwell train log.csv --json --save adam --label label --dim 511 --optimizer adam");
    run(0, "stepwell predict adam test.csv --offload-disk-size 0 --offload-cpu-size %.0f",
        number_field("table_bytes") / 2);
}

TEST(a_closed_pipe_is_quiet_and_a_full_disk_is_not) {
    run(0, "(yes 1,u1,s1,1,d1 | timeout 100 stepwell predict model -; echo $? >&2) | head -n 1");
    assert_string_equal(latest.err, "0\n");
    assert_refused(1, "stepwell predict model test.csv > /dev/full", "No space left");
}

TEST(what_train_did_not_write_is_refused_by_name) {
    run(0, "%s",
        "printf '\\2\\0\\0\\0\\0\\0\\0\\0{}' > theirs.safetensors; stepwell convert "
        "theirs.safetensors theirs");
    assert_refused(1, "stepwell predict theirs.safetensors test.csv",
                   "theirs.safetensors: 'stepwell train' did not write");
    assert_refused(1, "stepwell train log.csv --save theirs --resume",
                   "theirs: 'stepwell train' did not write");
    assert_refused(1, "stepwell predict absent test.csv", "absent");
    assert_refused(1, "stepwell predict test.csv log.csv", "test.csv");
}

TEST(kept_columns_stand_before_each_probability) {
    run(0, "%s",
        "awk -F, '{ print $4 \",\" $1 \",\" $2 }' test.csv > cells;"
        " (echo probability; cat expected) | paste -d, cells - > joined");
    run(0, "stepwell predict model test.csv --keep SITE,1-2 | cmp - joined");
    run(0, "head -n 300 test.csv > a; sed 2,300d test.csv | " NO_LABEL " | tr , ';' > b;"
           " stepwell predict model a b --keep site,id,user | cmp - joined");
    run(0, "sed 1d joined > bare; sed 1d test.csv | stepwell predict model - --keep 4,1,2 |"
           " cmp - bare");
    assert_refused(2, "stepwell predict model test.csv --keep sit", "did you mean 'site'?");
}

TEST(a_kept_cell_is_quoted_where_csv_needs_it_and_may_be_long) {
    run(0, "%s",
        "printf 'user,site,position,device,\"a,b\"\\n,,,,\"5\"\" x\\ny\"\\n,,,,\\nu,,,,\\n' |"
        " stepwell predict model - --keep 5 | sed 's/0\\.[0-9]*$/P/'");
    assert_string_equal(latest.out, "\"a,b\",probability\n\"5\"\" x\ny\",P\n,P\n");
    run(0, "%s",
        "sed \"2,40s/^/$(printf %09000d 0)/\" test.csv > long; cut -d, -f1 long > cells;"
        " (echo probability; cat expected) | paste -d, cells - > joined;"
        " stepwell predict model long --keep id | cmp - joined");
}

TEST(kept_text_never_becomes_a_formula) {
    static const char *const cases[][2] = {
        {"=1+1", "'=1+1"},
        {"@SUM(1)", "'@SUM(1)"},
        {"-2+3", "'-2+3"},
        {"+A1", "'+A1"},
        {"\" =1 \"", "'=1"},
        {"\"\t=1\"", "\"'\t=1\""},
        {"\"\r=1\"", "\"'\r=1\""},
        {"\"=F(\"\"a\"\",1)\"", "\"'=F(\"\"a\"\",1)\""},
        {"a;=2+2", "\"a;=2+2\""},
        {"a\t=2", "\"a\t=2\""},
        {"-2.5", "-2.5"},
        {"+1e3", "+1e3"},
        {"a=b", "a=b"},
    };
    char rows[512] = "";
    char expected[512] = "'=id,probability\n";
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        snprintf(rows + strlen(rows), sizeof rows - strlen(rows), "u,,,,%s\n", cases[i][0]);
        snprintf(expected + strlen(expected), sizeof expected - strlen(expected), "%s,P\n",
                 cases[i][1]);
    }
    run(0,
        "printf %%s 'user,site,position,device,=id\n%s' | stepwell predict model - --keep 5 |"
        " sed 's/0\\.[0-9]*$/P/'",
        rows);
    assert_string_equal(latest.out, expected);
}

TEST(kept_columns_are_the_first_logs_in_every_log) {
    run(0, "%s",
        "head -n 300 test.csv > a; sed 2,300d test.csv > b; sed 1d b > bare;"
        " awk -F, -v OFS=, '{ print $6, $5, $4, $2, $1 }' b > turned;"
        " " NO_LABEL " bare > short; cut -d, -f2- b > no_id;"
        " stepwell predict model test.csv --keep id,site > both; cut -d, -f2- both > sites");
    run(0, "stepwell predict model a turned --keep 1,4 | cmp - both");
    run(0, "stepwell predict model - turned --keep 1,4 < a | cmp - both");
    run(0, "stepwell predict model a bare --keep id,site | cmp - both");
    run(0, "stepwell predict model a short --keep 4 | cmp - sites");
    assert_refused(1, "stepwell predict model a short --keep 3",
                   "short:1: --keep copies column 3 ('label') of a");
    assert_refused(1, "stepwell predict model a no_id --keep 1", "lacks the column 'id'");
}

TEST(numbers_in_the_training_flags_are_the_first_logs_too) {
    run(0, "%s",
        "head -n 300 log.csv > a; sed 2,300d log.csv |"
        " awk -F, -v OFS=, '{ print $6, $5, $4, $3, $1, $2 }' > turned;"
        " stepwell train a turned --save split --dim 255 --label 3 --ignore 1 --numeric 5 &&"
        " stepwell predict split test.csv | cmp - expected");
}

TEST(categories_that_are_not_utf8_get_a_warning) {
    run(0, "%s",
        "printf 'y,city,note\\n1,Z\\303\\274rich,\\351\\n0,Rome,a\\n' > utf8.csv;"
        " printf 'y,city,note\\n0,Rome,a\\n1,Z\\374rich,b\\n' > cp1252.csv;"
        " stepwell train utf8.csv --ignore note --save cities && stepwell predict cities utf8.csv");
    assert_null(strstr(latest.err, "UTF-8"));
    static const char *const commands[] = {"predict cities", "train --epochs 2",
                                           "train utf8.csv --ignore note --test"};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        run(0, "stepwell %s cp1252.csv", commands[i]);
        assert_contains(latest.err,
                        "cp1252.csv:3: column 2 ('city') holds text that is not UTF-8,");
        assert_contains(latest.err, "save every log as \"CSV UTF-8\"");
        assert_null(strstr(strstr(latest.err, "CSV UTF-8"), "not UTF-8"));
    }
}

TEST(another_letter_case_gets_a_warning_and_new_values_do_not) {
    run(0, "%s", "sed '2,$s/,d/,D/' test.csv | stepwell predict model - > given");
    assert_contains(
        latest.err,
        "column 6 ('device') holds values that the model knows only in another letter case,");
    run(0, "%s",
        "sed '2,$s/,u/,new/; 2,$s/,d.*/,Tuesday/' test.csv | stepwell predict model - > given");
    assert_string_equal(latest.err, "");
}

TEST(a_flag_for_an_output_file_is_answered_with_redirection) {
    assert_refused(2, "stepwell predict model test.csv -o x.csv", "redirect that with '> FILE'");
    assert_refused(2, "stepwell predict model test.csv --output=x.csv", "'> FILE'");
    assert_refused(2, "stepwell sample --output x.csv", "'> FILE'");
    run(0, "stepwell predict --help");
    assert_contains(latest.out, "> FILE");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_probabilities_give_the_figures_that_train_reported),
        cmocka_unit_test(the_label_and_the_header_may_each_be_absent),
        cmocka_unit_test(named_columns_may_move_and_others_may_come_and_go),
        cmocka_unit_test(several_logs_are_scored_in_order),
        cmocka_unit_test(a_first_row_of_words_is_told_from_a_header),
        cmocka_unit_test(a_model_of_one_feature_takes_one_column),
        cmocka_unit_test(names_that_are_not_utf8_survive_a_save),
        cmocka_unit_test(the_decimal_mark_is_the_models_unless_given),
        cmocka_unit_test(columns_that_do_not_fit_are_refused_with_the_cause),
        cmocka_unit_test(a_bad_row_is_a_failure_with_its_line),
        cmocka_unit_test(any_budget_and_format_gives_the_same_probabilities),
        cmocka_unit_test(the_optimizers_state_takes_no_memory),
        cmocka_unit_test(a_closed_pipe_is_quiet_and_a_full_disk_is_not),
        cmocka_unit_test(what_train_did_not_write_is_refused_by_name),
        cmocka_unit_test(kept_columns_stand_before_each_probability),
        cmocka_unit_test(a_kept_cell_is_quoted_where_csv_needs_it_and_may_be_long),
        cmocka_unit_test(kept_text_never_becomes_a_formula),
        cmocka_unit_test(kept_columns_are_the_first_logs_in_every_log),
        cmocka_unit_test(numbers_in_the_training_flags_are_the_first_logs_too),
        cmocka_unit_test(categories_that_are_not_utf8_get_a_warning),
        cmocka_unit_test(another_letter_case_gets_a_warning_and_new_values_do_not),
        cmocka_unit_test(a_flag_for_an_output_file_is_answered_with_redirection),
    };
    return cmocka_run_group_tests(tests, train_models, leave_scratch_folder);
}
