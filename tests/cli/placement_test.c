/* Where rows live, and what moves them, changes no result. */
#include <stdio.h>
#include <string.h>

#include <stepwell/stepwell.h>

#include "shell.h"

/* The second epoch and the test read back what the first epoch pushed out to disk. */
#define TRAIN "stepwell train log.csv --test test.csv --json --dim 63 --epochs 2"
#define TIGHT " --offload-cpu-size 3MB"

static learnt in_memory;

static int train_in_memory(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    run(0,
        "stepwell sample --rows 4500 > log.csv; stepwell sample --rows 1000 --seed 1 > test.csv");
    run(0, TRAIN " --offload-cpu-size 1GB --offload-disk-size 0");
    in_memory = latest_learnt();
    return 0;
}

static void assert_same_from_disk(void) {
    assert_learnt(in_memory);
    assert_true(number_field("bytes_read") > 0);
    assert_true(number_field("table_bytes") > 2 * number_field("host_budget_bytes"));
    assert_true(number_field("host_peak_bytes") <= number_field("host_budget_bytes"));
}

/* `format` takes the name of each available capability of this kind. The result must name it too.
 */
static void train_with_each(const char *kind, const char *format) {
    size_t tried = 0;
    for (size_t i = 0; i < sw_capability_count(); i++) {
        sw_capability found = {.size = sizeof found};
        assert_int_equal(sw_capability_probe(i, &found), SW_OK);
        if (!found.available || strcmp(found.kind, kind) != 0)
            continue;
        run(0, format, found.name);
        assert_string_equal(text_field(kind), found.name);
        assert_same_from_disk();
        tried++;
    }
    assert_true(tried > 0);
}

TEST(every_engine_gives_one_digest) {
    train_with_each("io_engine", TRAIN TIGHT " --aio-engine %s");
    run(0, TRAIN TIGHT " --enable-aio false");
    assert_same_from_disk();
}

TEST(every_instruction_set_gives_one_digest) {
    train_with_each("isa", "STEPWELL_ISA=%s " TRAIN TIGHT);
}

TEST(every_budget_and_thread_count_gives_one_digest) {
    run(0, TRAIN " --offload-cpu-size 2MB --threads 1");
    assert_same_from_disk();
    run(0, TRAIN TIGHT " --threads 5");
    assert_same_from_disk();
    run(0, TRAIN " --offload-cpu-size 64MB --threads 3");
    assert_learnt(in_memory);
}

/* No cell of this log repeats, which makes its batches as large as they can be. */
TEST(wide_rows_of_many_factors_keep_the_process_near_its_budget) {
    if (SANITIZED)
        skip();
    run(0, "seq 100000 | xargs -n 200 echo 1 | tr ' ' , |"
           " stepwell train - --json --dim 127 --offload-cpu-size 8MB");
    assert_true(number_field("table_bytes") > 10 * number_field("host_budget_bytes"));
    assert_in_range(number_field("process_peak_bytes"), 1 << 20, (8 + 16) << 20);
}

static void assert_near_budget(const char *step) {
    run(0, "exec stepwell %s --offload-cpu-size 4MB", step);
    print_message("%.1f MiB: %s\n", (double)latest.peak_rss_bytes / (1 << 20), step);
    assert_in_range(latest.peak_rss_bytes, 1 << 20, (4 + 16) << 20);
}

TEST(saving_resuming_predicting_and_upkeep_stay_near_the_budget) {
    if (SANITIZED)
        skip();
    run(0, "seq 44000 | xargs -n 200 echo 1 | tr ' ' , > wide.csv");
    assert_near_budget("train wide.csv --dim 127 --save big --save-every 7");
    assert_near_budget("inspect big");
    assert_contains(latest.out, "increments 1");
    assert_near_budget("compact big");
    assert_near_budget("train wide.csv --dim 127 --save big --resume --epochs 2");
    assert_near_budget("predict big wide.csv");
    assert_near_budget("convert big big.safetensors");
    assert_near_budget("convert big.safetensors big.ckpt");
    assert_near_budget("verify big --json");
    assert_true(number_field("bytes") > 10 * (4 << 20));
}

TEST(a_spent_budget_is_a_failure_that_names_the_setting) {
    assert_refused(1, TRAIN TIGHT " --offload-disk-size 0", "offload_");
    assert_refused(1, TRAIN TIGHT " --offload-disk-size 2MB", "offload_disk_size");
}

/* The shell holds the pipe open for writing, so a reading thread would wait for ever. */
TEST(a_failure_ends_a_run_whose_input_is_silent) {
    assert_refused(1,
                   "mkfifo pipe; exec 3<> pipe;"
                   " timeout 100 stepwell train - --offload-path log.csv/swap < pipe",
                   "log.csv");
    assert_refused(1,
                   "exec 3<> pipe; stepwell sample --rows 36000 | sed '31000s/^./x/' > long.csv;"
                   " cat long.csv > pipe 3>&- & timeout 100 stepwell train - --dim 0 < pipe",
                   "standard input:31000: 'x'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_engine_gives_one_digest),
        cmocka_unit_test(every_instruction_set_gives_one_digest),
        cmocka_unit_test(every_budget_and_thread_count_gives_one_digest),
        cmocka_unit_test(wide_rows_of_many_factors_keep_the_process_near_its_budget),
        cmocka_unit_test(saving_resuming_predicting_and_upkeep_stay_near_the_budget),
        cmocka_unit_test(a_spent_budget_is_a_failure_that_names_the_setting),
        cmocka_unit_test(a_failure_ends_a_run_whose_input_is_silent),
    };
    return cmocka_run_group_tests(tests, train_in_memory, leave_scratch_folder);
}
