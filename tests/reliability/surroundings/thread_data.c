/* A program whose thread-local data, which the C library puts within each thread's stack, is larger
 * than the stacks of the library's threads. */
#include "table/support/known.h"

static _Thread_local volatile char large[1100 * KIB];

TEST(threads_start_beside_much_thread_local_data) {
    enum {
        ROWS = 1000
    };
    large[0] = 1;
    sw_context *context = open_context_with((setup){TINY, GIB, .engine = "threads"});
    known t = open_known(context, 512);
    put_range(t, 0, ROWS, 0);
    expect_range(t, 0, ROWS, 0);
    sw_table_close(t.table);
    close_context(context);
    assert_int_equal(large[0], 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_start_beside_much_thread_local_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
