/* stepwell tune, and what the command says of an I/O plugin. */
#include <signal.h>
#include <string.h>

#include "shell.h"

#define TUNE "stepwell tune --offload-path swap --offload-disk-size 16MB"

static const char *const tuned[] = {"aio_engine", "aio_block_size", "aio_queue_depth"};

static void assert_nothing_is_left(void) {
    run(0, "ls -A swap");
    assert_string_equal(latest.out, "");
}

static const json_t *setting(const json_t *owner, const char *name) {
    return json_object_get(json_object_get(owner, "settings"), name);
}

TEST(what_is_printed_is_a_settings_file) {
    run(0, TUNE " --seconds 0.2 > best.ini; grep -v '^#' best.ini | tr -d = | tr -s ' ' > chosen");
    run(0, "stepwell doctor --config best.ini --json | tr -d '\":,' | tr -s ' \\n' '  ' > used;"
           "while read -r line; do grep -q \" $line \" used || exit 1; done < chosen;"
           "cut -d ' ' -f 1 chosen");
    assert_string_equal(latest.out, "aio_engine\naio_block_size\naio_queue_depth\n");
    assert_nothing_is_left();
}

static double product_of_rates(const json_t *trial) {
    return json_number_value(json_object_get(trial, "write_bytes_per_second")) *
           json_number_value(json_object_get(trial, "read_bytes_per_second")) *
           json_number_value(json_object_get(trial, "random_reads_per_second"));
}

TEST(the_search_starts_from_the_flags_and_no_rival_is_clearly_better) {
    run(0, TUNE " --seconds 0.2 --json --aio-block-size 4KB --aio-queue-depth 1");
    assert_string_equal(text_field("offload_path"), "swap");
    const json_t *trials = json_object_get(latest.json, "trials");
    size_t count = json_array_size(trials);
    assert_in_range(count, 11, 13);
    const json_t *first = json_array_get(trials, 0);
    assert_int_equal(json_integer_value(setting(first, "aio_block_size")), 4096);
    for (size_t i = 1; i < COUNT_OF(tuned); i++)
        assert_false(
            json_equal(setting(first, tuned[i]),
                       setting(json_array_get(trials, count - 1 - (i == 1) * 5), tuned[i])));
    for (size_t i = count - 5; i < count; i++) {
        double rival = product_of_rates(json_array_get(trials, i));
        assert_true(rival > 0 && rival < product_of_rates(latest.json) * 1.06 * 1.06 * 1.06);
    }
}

TEST(no_signal_leaves_anything_behind) {
    static const int signals[] = {SIGINT, SIGKILL};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        pid_t child = start("exec " TUNE " --seconds 600");
        run(0, "until ls -l /proc/%d/fd | grep -q 'tune-.*deleted'; do sleep 0.01; done", child);
        kill(child, signals[i]);
        assert_status(await(child), -signals[i]);
        assert_string_equal(latest.out, "");
        assert_nothing_is_left();
    }
}

TEST(a_folder_that_cannot_be_measured_says_why) {
    assert_refused(1, "stepwell tune --offload-disk-size 0", "raise --offload-disk-size");
    assert_refused(1, "ulimit -f 100; " TUNE, "ulimit -f");
    assert_nothing_is_left();
}

TEST(a_plugin_is_tuned_in_place_of_the_engines) {
    run(0, TUNE " --seconds 0.1 --json --aio-queue-depth 32 --aio-plugin " EXAMPLE_PLUGIN);
    assert_int_equal(json_array_size(json_object_get(latest.json, "trials")), 8);
    assert_string_equal(json_string_value(setting(latest.json, "aio_engine")), "auto");
}

TEST(doctor_tells_whether_the_plugin_works_and_why_not) {
    run(0, "cp " EXAMPLE_PLUGIN " mine.so; stepwell doctor --aio-plugin ./mine.so | tr -s ' '");
    assert_contains(latest.out, "\n plugin yes: ./mine.so\n");
    assert_contains(latest.out, "\n io_engine plugin\n");
    run(0, "stepwell doctor --aio-plugin ./mine.so:other --aio-engine threads | tr -s ' '");
    assert_contains(latest.out,
                    "\n plugin no: aio_plugin './mine.so:other' is not used: the library");
    assert_contains(latest.out, "\n io_engine threads\n");
}

TEST(a_bare_name_is_never_found_in_the_current_folder) {
    run(0, "cp " EXAMPLE_PLUGIN " mine.so");
    static const char *const searches[][2] = {
        {"", "no"}, {"/nowhere:", "no"}, {".", "no"}, {"$PWD", "yes"}};
    for (size_t i = 0; i < COUNT_OF(searches); i++)
        run(0, "LD_LIBRARY_PATH=%s stepwell doctor --aio-plugin mine.so | grep -E '^ +plugin +%s:'",
            searches[i][0], searches[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_printed_is_a_settings_file),
        cmocka_unit_test(the_search_starts_from_the_flags_and_no_rival_is_clearly_better),
        cmocka_unit_test(no_signal_leaves_anything_behind),
        cmocka_unit_test(a_folder_that_cannot_be_measured_says_why),
        cmocka_unit_test(a_plugin_is_tuned_in_place_of_the_engines),
        cmocka_unit_test(doctor_tells_whether_the_plugin_works_and_why_not),
        cmocka_unit_test(a_bare_name_is_never_found_in_the_current_folder),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
