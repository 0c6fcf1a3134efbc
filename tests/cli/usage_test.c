/* Flags, help, exit statuses and output, and the subcommands that do not train. */
#include <stdio.h>
#include <string.h>

#include <stepwell/stepwell.h>

#include "shell.h"

static int write_log(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    run(0, "stepwell sample --rows 500 > log.csv");
    return 0;
}

TEST(help_lists_every_setting_as_a_flag) {
    static const char *const commands[] = {"train",   "predict", "sample", "inspect", "verify",
                                           "compact", "convert", "doctor", "tune"};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        run(0, "stepwell --help");
        assert_contains(latest.out, commands[i]);
        run(0, "stepwell %s --help | tr - _", commands[i]);
        for (size_t index = 0; index < sw_setting_count(); index++) {
            sw_setting_info setting = {.size = sizeof setting};
            assert_int_equal(sw_setting_describe(index, &setting), SW_OK);
            assert_int_equal(strstr(latest.out, setting.name) == NULL, setting.read_only);
        }
    }
    run(0, "stepwell --version");
    assert_contains(latest.out, sw_version());
}

TEST(wrong_usage_exits_with_2_and_names_the_remedy) {
    static const char *const cases[][2] = {
        {"stepwell", "Usage:"},
        {"stepwell trian", "did you mean 'train'?"},
        {"stepwell log.csv train", "the subcommand comes first: stepwell train log.csv"},
        {"stepwell train log.csv --test 0.2", "--test takes a file"},
        {"stepwell predict log.csv .", "the checkpoint comes before the logs"},
        {"stepwell predict m log.csv --keep ''", "--keep needs a column"},
        {"stepwell train", "train needs a log"},
        {"stepwell train log.csv --epoch 2", "did you mean '--epochs'?"},
        {"stepwell train log.csv --dim", "--dim needs a value"},
        {"stepwell train log.csv --dim 4097", "from 0 to 4096"},
        {"stepwell train log.csv --batch 0", "--batch takes a whole number"},
        {"stepwell train log.csv --seed -1", "--seed takes a whole number"},
        {"stepwell train log.csv --lr nan", "--lr takes a number above 0"},
        {"stepwell train log.csv --optimizer lion", "one of adagrad,"},
        {"stepwell train log.csv --offload-cpu-size lots", "offload_cpu_size"},
        {"stepwell train log.csv --ignore usr", "did you mean 'user'?"},
        {"stepwell train log.csv --ignore 2 --ignore 3", "twice; give it once, with commas"},
        {"stepwell train log.csv --ignore 2-10", "leaves no column"},
        {"stepwell train log.csv --numeric 2-11", "run from 1 to 10"},
        {"stepwell train log.csv --numeric 1-3", "which is the label"},
        {"stepwell train log.csv --label 0", "run from 1 to 10"},
        {"sed 1d log.csv | stepwell train - --label click", "has no header"},
        {"stepwell train - --epochs 2 < log.csv", "can be read only once"},
        {"stepwell train - --test - < log.csv", "can be read only once"},
        {"stepwell train log.csv --resume", "--resume needs --save"},
        {"stepwell train log.csv --save-every 5", "--save-every needs --save"},
        {"stepwell train log.csv --save m --save-every 0", "--save-every takes a whole number"},
        {"stepwell train log.csv --save ''", "--save needs a folder"},
        {"stepwell predict model", "predict needs a checkpoint and a log"},
        {"stepwell inspect", "inspect needs one checkpoint"},
        {"stepwell verify a b", "verify takes only one checkpoint, not 'b'"},
        {"stepwell compact", "compact needs one checkpoint folder"},
        {"stepwell convert a", "convert needs a checkpoint and a path"},
        {"stepwell sample", "sample needs --rows"},
        {"stepwell doctor now", "takes only flags"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(2, cases[i][0], cases[i][1]);
}

TEST(json_is_one_object_with_every_promised_field) {
    static const char *const positive[] = {
        "examples",       "keys",          "auc",     "log_loss",
        "test_auc",       "test_log_loss", "seconds", "process_peak_bytes",
        "host_peak_bytes"};
    run(0, "stepwell train log.csv --test log.csv --json --dim=3 --epochs 2");
    for (size_t i = 0; i < COUNT_OF(positive); i++)
        assert_true(number_field(positive[i]) > 0);
    assert_int_equal(number_field("examples"), 1000);
    assert_int_equal(number_field("table_bytes"), number_field("keys") * 2 * 4 * sizeof(float));
    assert_int_equal(number_field("disk_peak_bytes"), 0);
    assert_int_equal(strspn(text_field("digest"), "0123456789abcdef"), 16);
}

TEST(a_figure_that_does_not_exist_is_null) {
    run(0, "grep -v ^0 log.csv | stepwell train - --json");
    assert_true(json_is_null(json_object_get(latest.json, "auc")));
    assert_true(json_is_null(json_object_get(latest.json, "test_auc")));
}

TEST(the_summary_agrees_with_the_json_and_progress_stays_out_of_it) {
    run(0, "stepwell train log.csv --json");
    char digest[32];
    char auc[32];
    snprintf(digest, sizeof digest, "%s", text_field("digest"));
    snprintf(auc, sizeof auc, "AUC %.4f", number_field("auc"));
    run(0, "stepwell train log.csv");
    assert_contains(latest.out, digest);
    assert_contains(latest.out, auc);
    assert_contains(latest.err, "100%  500 rows");
    assert_null(strchr(latest.err, '\r'));
}

TEST(progress_is_a_bar_on_a_terminal) {
    assert_contains(run_on_terminal("stepwell train log.csv"), "[####################] 100%");
}

TEST(output_that_cannot_be_written_is_a_failure) {
    assert_refused(1, "stepwell sample --rows 100000 > /dev/full", "No space left");
    assert_refused(1, "stepwell train log.csv --json > /dev/full", "No space left");
}

TEST(sample_stops_quietly_when_its_reader_leaves) {
    run(0, "(timeout 100 stepwell sample --rows 999999999999; echo $? >&2) | head -n 1");
    assert_string_equal(latest.err, "0\n");
    assert_memory_equal(latest.out, "label,", 6);
}

TEST(a_samples_rows_follow_from_its_seed) {
    run(0, "wc -l < log.csv");
    assert_string_equal(latest.out, "501\n");
    run(0, "stepwell sample --rows 900 --seed 0 | head -n 501 | cmp - log.csv");
    run(1, "stepwell sample --rows 500 --seed 1 | cmp - log.csv");
}

TEST(a_samples_ids_are_skewed) {
    run(0, "stepwell sample --rows 20000 | cut -d, -f2 | sort | uniq -c | sort -rn | awk '%s'",
        "NR <= 100 { top += $1 } END { printf \"{\\\"top\\\": %d, \\\"ids\\\": %d}\", top, NR }");
    assert_true(number_field("top") > 2000);
    assert_true(number_field("ids") > 10000);
}

static const json_t *doctors_setting(const char *name) {
    return json_object_get(json_object_get(latest.json, "settings"), name);
}

TEST(a_flag_beats_the_environment_which_beats_the_file) {
    run(0, "(echo threads=3; echo aio_queue_depth=3; echo offload_cpu_size=3M) > a.ini;"
           " STEPWELL_THREADS=2 STEPWELL_AIO_QUEUE_DEPTH=2"
           " stepwell doctor --json --threads 1 --config a.ini");
    assert_int_equal(json_integer_value(doctors_setting("threads")), 1);
    assert_int_equal(json_integer_value(doctors_setting("aio_queue_depth")), 2);
    assert_int_equal(json_integer_value(doctors_setting("offload_cpu_size")), 3 << 20);
}

TEST(doctor_shows_what_a_run_would_use) {
    run(0, "STEPWELL_ISA=scalar stepwell doctor --aio-engine threads --offload-cpu-size 64MB |"
           " tr -s ' '");
    assert_contains(latest.out, " io_uring ");
    assert_contains(latest.out, " isa scalar\n io_engine threads\n");
    assert_contains(latest.out, " host_budget_bytes 64.0 MiB\n");
}

TEST(doctor_still_reports_when_no_context_can_be_made) {
    run(1, "stepwell doctor --json --offload-path log.csv/swap");
    assert_contains(text_field("error"), "log.csv");
    assert_int_equal(json_array_size(json_object_get(latest.json, "capabilities")),
                     sw_capability_count());
}

TEST(a_path_that_is_not_plain_text_stays_valid_json) {
    run(0, "%s", "stepwell doctor --json --offload-path \"$(printf 'a\"b\\\\\\tc\\377')\"");
    assert_contains(json_string_value(doctors_setting("offload_path")), "a\"b\\\tc?");
}

TEST(the_summary_names_the_label_and_what_guessing_would_score) {
    run(0, "%s",
        "printf 'a,won,b,c\\nx,1,3,k\\ny,0,4,k\\nx,0,5,k\\ny,0,6,k\\n' |"
        " stepwell train - --label won --numeric b");
    assert_contains(latest.out, "column 2 ('won'), from 2 categorical and 1 numeric column\n");
    assert_contains(latest.out, "log loss 0.5623 (guessing 25% for every row)");
}

TEST(a_column_that_has_lost_its_flag_is_not_just_a_missing_file) {
    assert_refused(1, "stepwell train log.csv --numeric city site",
                   "site: there is no such file; if it is a column");
}

TEST(a_spent_budget_says_how_far_the_data_was_read) {
    assert_refused(
        1,
        "seq 99999 | sed s/^/1,/ | stepwell train - --offload-cpu-size 1MB --offload-disk-size 0",
        "rows of the data, so allow for the rest");
    assert_contains(latest.err, "offload_cpu_size");
}

TEST(the_summary_tells_reserved_memory_from_used) {
    run(0, "stepwell sample --rows 100 | stepwell train -");
    assert_contains(latest.out, "memory    reserved at most ");
    assert_contains(latest.out, "; the whole process used at most ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(help_lists_every_setting_as_a_flag),
        cmocka_unit_test(wrong_usage_exits_with_2_and_names_the_remedy),
        cmocka_unit_test(json_is_one_object_with_every_promised_field),
        cmocka_unit_test(a_figure_that_does_not_exist_is_null),
        cmocka_unit_test(the_summary_agrees_with_the_json_and_progress_stays_out_of_it),
        cmocka_unit_test(progress_is_a_bar_on_a_terminal),
        cmocka_unit_test(output_that_cannot_be_written_is_a_failure),
        cmocka_unit_test(sample_stops_quietly_when_its_reader_leaves),
        cmocka_unit_test(a_samples_rows_follow_from_its_seed),
        cmocka_unit_test(a_samples_ids_are_skewed),
        cmocka_unit_test(a_flag_beats_the_environment_which_beats_the_file),
        cmocka_unit_test(doctor_shows_what_a_run_would_use),
        cmocka_unit_test(doctor_still_reports_when_no_context_can_be_made),
        cmocka_unit_test(a_path_that_is_not_plain_text_stays_valid_json),
        cmocka_unit_test(the_summary_names_the_label_and_what_guessing_would_score),
        cmocka_unit_test(a_column_that_has_lost_its_flag_is_not_just_a_missing_file),
        cmocka_unit_test(a_spent_budget_says_how_far_the_data_was_read),
        cmocka_unit_test(the_summary_tells_reserved_memory_from_used),
    };
    return cmocka_run_group_tests(tests, write_log, leave_scratch_folder);
}
