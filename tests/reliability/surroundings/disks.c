/* File systems that lack direct I/O, and small ones that fill. */
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "support/cases.h"
#include "support/mounts.h"
#include "support/scarcity.h"

CASE(work_goes_through_the_page_cache_and_says_so) {
    enter_file_system(variant);
    workload work = plan_workload(tiny_on(NULL), USUAL_BYTES);
    work_until(&work, WRITING_SAVES);
    assert_false(context_stats(work.context).direct_io);
    sw_io_stats moved = {.size = sizeof moved};
    OK(sw_io_get_stats(work.io, &moved));
    assert_int_equal(moved.direct_bytes + moved.copied_bytes, 0);
    finish_workload(&work);
    assert_int_equal(warnings_with(strstr(variant, "ext4") ? "is refused in" : "memory-backed"), 1);
    assert_int_equal(warnings_with("has no direct I/O"), 1);
}

static void fill_at_every_step(const char *kind, const char *engine) {
    static const scarcity space = {
        .allow = leave_bytes,
        .lift = remove_ballast,
        .in_bytes = true,
        .most = 12 * MIB,
        .spares_reading = true,
        .status = SW_ERROR_IO,
        .error = ENOSPC,
        .remedy = "free some space",
    };
    enter_file_system(kind);
    assert_int_equal(work_through(&space, tiny_on(engine)) & ~STARTING, WRITING);
}

CASE(full_disk_loses_nothing_and_work_resumes) {
    fill_at_every_step(variant, NULL);
}

CASE(full_disk_is_the_same_on_each_engine) {
    fill_at_every_step("ext2", variant);
}

CASE(disk_without_inodes_loses_nothing_and_work_resumes) {
    static const scarcity inodes = {
        .allow = leave_inodes,
        .lift = remove_ballast,
        .most = 6,
        .spares_reading = true,
        .status = SW_ERROR_IO,
        .error = ENOSPC,
        .remedy = "free some space",
    };
    enter_file_system(variant);
    activity needing = STARTING | SWAPPING_TENSORS | TRANSFERRING | WRITING_SAVES;
    assert_int_equal(work_through(&inodes, tiny_on(NULL)) & needing, needing);
}

static int leased_file;

static void give_up_lease(int number) {
    (void)number;
    fcntl(leased_file, F_SETLEASE, F_UNLCK);
}

/* As a file server holds one for its clients. */
CASE(file_under_a_lease_opens_once_that_is_given_up) {
    sw_io *io;
    OK(sw_io_create(open_context(TINY, 0), &io));
    write_text(NAMED_FILE, "old");
    (void)signal(SIGIO, give_up_lease);
    leased_file = open(NAMED_FILE, O_RDONLY);
    ALLOWED(fcntl(leased_file, F_SETLEASE, F_RDLCK));
    OK(sw_io_write(io, NAMED_FILE, "new", 3, 0));
    expect_text(NAMED_FILE, "new");
}

int test_disks(void) {
    const struct CMUnitTest disks[] = {
        WITH(work_goes_through_the_page_cache_and_says_so, "ramfs"),
        WITH(full_disk_loses_nothing_and_work_resumes, "ext4"),
        WITH(disk_without_inodes_loses_nothing_and_work_resumes, "tmpfs"),
        ONCE(file_under_a_lease_opens_once_that_is_given_up),
    };
    const struct CMUnitTest more_disks[] = {
        WITH(work_goes_through_the_page_cache_and_says_so, "tmpfs"),
        WITH(work_goes_through_the_page_cache_and_says_so, "journalled ext4"),
        WITH(full_disk_loses_nothing_and_work_resumes, "tmpfs"),
        WITH(full_disk_loses_nothing_and_work_resumes, "journalled ext4"),
        WITH(full_disk_loses_nothing_and_work_resumes, "xfs"),
        WITH(full_disk_loses_nothing_and_work_resumes, "btrfs"),
        ON_EACH_ENGINE(full_disk_is_the_same_on_each_engine),
        WITH(disk_without_inodes_loses_nothing_and_work_resumes, "ext4"),
    };
    return RUN_CASES(disks, more_disks);
}
