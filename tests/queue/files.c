/* Swap files: where they are made, the space they take, and what they leave behind. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "conformance.h"
#include "fixture.h"

static struct stat status_of(int open_descriptor) {
    struct stat status;
    assert_int_equal(fstat(open_descriptor, &status), 0);
    return status;
}

static uint64_t space_of(int open_descriptor) {
    return (uint64_t)status_of(open_descriptor).st_blocks * 512;
}

static void a_file_on_a_disk_is_direct_and_draws_no_warning(void **state) {
    (void)state;
    skip_unless_on_a_plain_disk();
    assert_ok(store(0, BLOCK));
    assert_stored(0, BLOCK);
    assert_true(sw_file_is_direct(file));
    assert_true(fcntl(descriptor, F_GETFL) & O_DIRECT);
    assert_int_equal(warnings_of_file(), 0);
}

static void a_memory_backed_folder_works_and_is_reported_as_not_direct(void **state) {
    (void)state;
    reopen_file(memory_folder_or_skip());
    assert_ok(store(0, 40 * BLOCK));
    assert_stored(0, 40 * BLOCK);
    assert_false(sw_file_is_direct(file));
    assert_int_equal(warnings_of_file(), 1);
    assert_contains(last_warning, "memory-backed");
}

static void a_file_is_private_and_nameless_whatever_the_system_refuses(void **state) {
    (void)state;
    int refusals[] = {0, O_TMPFILE, O_DIRECT, O_TMPFILE | O_DIRECT};
    for (size_t i = 0; i < SW_COUNT_OF(refusals); i++) {
        spy_on((spy_plan){.refused_flags = refusals[i]});
        reopen_file(folder);
        assert_int_equal(count_entries(folder), 0);
        assert_int_equal(status_of(descriptor).st_mode & 077, 0);
        assert_true(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
        assert_ok(store(0, BLOCK));
        assert_stored(0, BLOCK);
    }
}

static void missing_folders_are_made(void **state) {
    (void)state;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "./%s/swap %%s//rank 0/", folder);
    reopen_file(path);
    assert_ok(store(0, PAGE));
    assert_int_equal(rmdir(path), 0);
    snprintf(path, sizeof path, "%s/swap %%s", folder);
    assert_int_equal(rmdir(path), 0);
}

static void a_file_in_the_folders_place_is_named_with_the_remedy(void **state) {
    (void)state;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/taken", folder);
    assert_int_equal(mknod(path, S_IFREG | 0600, 0), 0);
    sw_file *other;
    assert_io_error(sw_file_create_scratch(path, &other), ENOTDIR, "set offload_path");
    assert_contains(sw_last_error(), path);
    assert_int_equal(unlink(path), 0);
}

static void space_is_claimed_and_given_back_without_harm_to_its_neighbours(void **state) {
    (void)state;
    skip_unless_on_a_plain_disk();
    assert_ok(sw_file_allocate(file, 0, 3 * SW_MIB));
    assert_in_range(space_of(descriptor), 3 * SW_MIB, 3 * SW_MIB + BLOCK);
    assert_ok(store(0, 3 * SW_MIB));
    sw_file_deallocate(file, SW_MIB, SW_MIB);
    assert_in_range(space_of(descriptor), 2 * SW_MIB, 2 * SW_MIB + BLOCK);
    assert_stored(0, SW_MIB);
    assert_stored(2 * SW_MIB, SW_MIB);
}

static void a_file_system_that_cannot_claim_space_still_works(void **state) {
    (void)state;
    spy_on((spy_plan){.allocate_error = EOPNOTSUPP});
    assert_ok(sw_file_allocate(file, 0, BLOCK));
    assert_ok(store(0, BLOCK));
    assert_stored(0, BLOCK);
}

/* A copy of the descriptor is what a forked worker holds. */
static void closing_frees_the_space_although_a_child_holds_the_file(void **state) {
    (void)state;
    assert_ok(store(0, SW_MIB));
    int copy = dup(descriptor);
    reopen_file(folder);
    uint64_t space = space_of(copy);
    close(copy);
    assert_in_range(space, 0, BLOCK);
}

static void descriptors_stay_level_over_many_files_and_queues(void **state) {
    (void)state;
    size_t before = count_entries("/proc/self/fd");
    for (int round = 0; round < 200; round++) {
        if (round % 20 == 0)
            reopen(BLOCK, 4);
        reopen_file(folder);
        assert_ok(store(0, PAGE));
    }
    assert_int_equal(count_entries("/proc/self/fd"), before);
}

int run_file_tests(void) {
    const struct CMUnitTest files[] = {
        TEST(a_file_on_a_disk_is_direct_and_draws_no_warning),
        TEST(a_memory_backed_folder_works_and_is_reported_as_not_direct),
        TEST(a_file_is_private_and_nameless_whatever_the_system_refuses),
        TEST(missing_folders_are_made),
        TEST(a_file_in_the_folders_place_is_named_with_the_remedy),
        TEST(space_is_claimed_and_given_back_without_harm_to_its_neighbours),
        TEST(a_file_system_that_cannot_claim_space_still_works),
        TEST(closing_frees_the_space_although_a_child_holds_the_file),
        TEST(descriptors_stay_level_over_many_files_and_queues),
    };
    return cmocka_run_group_tests(files, NULL, NULL);
}
