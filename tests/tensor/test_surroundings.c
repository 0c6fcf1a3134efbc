/* What else the process does, to its folder or to the memory that it acquired, harms no tensor. */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/patterns.h"
#include "table/support/fault.h"
#include "table/support/process.h"

static fault remapping = {.error = EFAULT};

WRAPPED(mremap);

/* Before Linux 6.17, a source that is two mappings is refused once the target has been unmapped.
 * The library always names a target. */
void *__wrap_mremap(void *from, size_t old_bytes, size_t new_bytes, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void *to = va_arg(rest, void *);
    va_end(rest);
    if (!strikes(&remapping))
        return __real_mremap(from, old_bytes, new_bytes, flags, to);
    munmap(to, new_bytes);
    errno = remapping.error;
    return MAP_FAILED;
}

TEST(pages_that_the_kernel_refuses_to_move_leave_no_hole) {
    sw_context *context = open_context(TINY, GIB);
    sw_tensor *tensor = open_tensor(context, 2 * TINY, SW_ROLE_OTHER, 1);
    arm(&remapping, 0, 10);
    expect_tensor(tensor, 1);
    assert_int_equal(remapping.length, 0);
    fill_tensor(tensor, 2);
    expect_tensor(tensor, 2);
    sw_tensor_close(tensor);
    close_context(context);
}

TEST(pages_that_were_locked_are_cleared_and_given_back) {
    sw_context *context = open_context(TINY, GIB);
    sw_tensor *tensor = open_tensor(context, CHUNK, SW_ROLE_OTHER, 1);
    void *data;
    OK(sw_tensor_acquire(tensor, 0, CHUNK, SW_ACCESS_READ, &data));
    bool locked = mlock(data, CHUNK) == 0;
    OK(sw_tensor_release(tensor, 0, CHUNK));
    sw_tensor *fresh = open_tensor(context, 2 * TINY, SW_ROLE_OTHER, 0);
    for (uint64_t at = 0; at < 2 * TINY; at += CHUNK)
        OK(use_range(fresh, at, CHUNK, SW_ACCESS_READ));
    assert_int_equal(tensor_info(tensor).host_bytes, 0);
    expect_tensor(fresh, 0);
    OK(sw_tensor_offload(fresh, SW_TIER_DISK));
    assert_int_equal(process_bytes("VmLck"), 0);
    expect_tensor(tensor, 1);
    sw_tensor_close(fresh);
    sw_tensor_close(tensor);
    close_context(context);
    if (!locked)
        skip();
}

TEST(relative_swap_folder_stays_where_the_context_was_made) {
    folder swap = make_folder();
    folder elsewhere = make_folder();
    sw_context *context =
        open_context_with((setup){.host = TINY, .disk = GIB, .folder = swap.path});
    assert_int_equal(chdir(elsewhere.path), 0);
    sw_tensor *tensor = open_tensor(context, 2 * TINY, SW_ROLE_OTHER, 1);
    assert_int_equal(chdir(".."), 0);
    expect_tensor(tensor, 1);
    sw_tensor_close(tensor);
    close_context(context);
    remove_folder(&elsewhere);
    remove_folder(&swap);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pages_that_the_kernel_refuses_to_move_leave_no_hole),
        cmocka_unit_test(pages_that_were_locked_are_cleared_and_given_back),
        cmocka_unit_test(relative_swap_folder_stays_where_the_context_was_made),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
