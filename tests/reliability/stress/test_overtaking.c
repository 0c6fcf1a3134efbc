/* A prefetch that other calls overtake brings no old row. Random threads all but never hold one up
 * for long enough, so the linker sends the library's reads through a wrapper that does. */
#include <unistd.h>

#include "base/os_file.h"
#include "table/support/fault.h"
#include "table/support/known.h"

enum {
    DIM = 128,
    ROWS = 2400,
    WANTED = 4, /* Neighbours, which take one read. */
    HANG_MILLISECONDS = 60000,
};

static atomic_bool holds_next_read;
static atomic_bool is_holding;

WRAPPED(sw_os_file_read);

int64_t __wrap_sw_os_file_read(int descriptor, void *buffer, size_t size, uint64_t offset) {
    int64_t result = __real_sw_os_file_read(descriptor, buffer, size, offset);
    if (atomic_exchange(&holds_next_read, false))
        for (is_holding = true; is_holding;)
            usleep(100);
    return result;
}

/* Rows that come in the same order get the same places in the log, from the second time on. */
static void fill_anew(known t, int version) {
    OK(sw_table_clear(t.table));
    for (size_t first = 0; first < ROWS; first += 100)
        put_range(t, first, 100, version);
}

TEST(a_row_that_is_written_anew_at_the_same_place_is_not_replaced_by_the_one_read_before) {
    sw_context *context =
        open_context_with((setup){.host = TINY, .disk = GIB, .engine = "threads"});
    known t = open_known(context, DIM);
    int64_t *keys = keys_from(0, WANTED);
    fill_anew(t, 0);
    fill_anew(t, 1);
    holds_next_read = true;
    OK(sw_table_prefetch(t.table, keys, WANTED));
    for (int waited = 0; !is_holding; waited++) {
        AT_MOST(waited, HANG_MILLISECONDS);
        usleep(1000);
    }
    fill_anew(t, 2);
    is_holding = false;
    expect_range(t, 0, WANTED, 2);
    free(keys);
    sw_table_close(t.table);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            a_row_that_is_written_anew_at_the_same_place_is_not_replaced_by_the_one_read_before),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
