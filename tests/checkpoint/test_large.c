/* A table that takes several files, and files past 2^32 bytes. They take 14 GiB of disk, so they
 * run only where STEPWELL_TEST_LARGE is set. */
#include "support/saving.h"

enum {
    SKIPPED = 77
};

static void expect_bounded_files(size_t least) {
    listing files = list_files(FOLDER);
    AT_LEAST(files.count, least);
    for (size_t i = 0; i < files.count; i++)
        AT_MOST(list_files(files.paths[i]).bytes, GIB + GIB / 8);
}

TEST(table_of_several_files_takes_increments_and_becomes_one_file_past_four_gib) {
    const size_t dim = 2048;
    const size_t rows = (4 * GIB + 200 * MIB) / (dim * sizeof(float));
    store s = open_store(256 * MIB, dim, rows);
    OK(save(s.context, FOLDER, s.t.table, NULL));
    expect_bounded_files(5);
    erase_range(s.t, rows / 2, 1000);
    bump_range(s.t, 0, rows / 4 + 1000);
    OK(save(s.context, FOLDER, s.t.table, INCREMENTAL));
    assert_int_equal(chain_length(s.context, FOLDER), 1);
    expect_bounded_files(7);
    summary saved = summary_of(s.t.table);
    sw_table_close(s.t.table);

    OK(verify(s.context, FOLDER));
    OK(sw_checkpoint_convert(s.context, FOLDER, SINGLE_FILE, NULL));
    remove_tree(FOLDER);
    AT_LEAST(list_files(SINGLE_FILE).bytes, 4 * GIB + 100 * MIB);
    expect_summary(saved_summary(s.context, SINGLE_FILE), saved);
    close_context(s.context);
}

TEST(array_past_four_gib_returns) {
    const uint64_t count = (4 * GIB + 4096) / sizeof(uint64_t) + 1;
    uint64_t *data = NEW(uint64_t, count);
    for (uint64_t i = 0; i < count; i++)
        data[i] = i;
    sw_context *context = open_context(64 * MIB, 0);
    sw_saver *saver = open_saver(context);
    OK(sw_saver_add_array(saver, "w", SW_UINT64, 1, &count, data));
    write_once(saver, FOLDER, NULL);
    memset(data, 0xff, count * sizeof *data);
    sw_checkpoint *checkpoint = open_checkpoint(context, FOLDER);
    OK(sw_checkpoint_read_array(checkpoint, "w", NULL, data, count * sizeof *data));
    uint64_t wrong = 0;
    for (uint64_t i = 0; i < count; i++)
        wrong += data[i] != i;
    assert_int_equal(wrong, 0);
    free(data);
    sw_checkpoint_close(checkpoint);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(table_of_several_files_takes_increments_and_becomes_one_file_past_four_gib),
        IN_FOLDER(array_past_four_gib_returns),
    };
    if (!getenv("STEPWELL_TEST_LARGE")) {
        print_message("skipped: set STEPWELL_TEST_LARGE=1 to run the tests of huge checkpoints\n");
        return SKIPPED;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
