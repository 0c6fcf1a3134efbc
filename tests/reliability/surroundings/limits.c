/* The limits of ulimit. */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "checkpoint/support/saving.h"
#include "support/cases.h"
#include "support/scarcity.h"
#include "support/user.h"
#include "tensor/support/patterns.h"

/* File size */

static void allow_file_size(uint64_t bytes) {
    set_limit(RLIMIT_FSIZE, bytes);
}

static void lift_file_size(void) {
    set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
}

CASE(limit_on_file_size_is_an_error_and_no_signal) {
    static const scarcity file_size = {
        .allow = allow_file_size,
        .lift = lift_file_size,
        .in_bytes = true,
        .most = 16 * MIB,
        .spares_reading = true,
        .status = SW_ERROR_IO,
        .error = EFBIG,
        .remedy = "ulimit -f",
    };
    (void)signal(SIGXFSZ, SIG_DFL);
    assert_int_equal(work_through(&file_size, tiny_on(variant)), WRITING);
}

/* Descriptors */

/* The limit is on their numbers, among which there may be gaps. */
static void allow_descriptors(uint64_t count) {
    int limit = 0;
    for (uint64_t vacant = 0; vacant < count; limit++)
        vacant += fcntl(limit, F_GETFD) < 0;
    set_limit(RLIMIT_NOFILE, (uint64_t)limit);
}

static void lift_descriptors(void) {
    set_limit(RLIMIT_NOFILE, 1024);
}

CASE(every_step_names_a_lack_of_descriptors_and_needs_few) {
    static const scarcity descriptors = {
        .allow = allow_descriptors,
        .lift = lift_descriptors,
        .most = 4,
        .status = SW_ERROR_IO,
        .error = EMFILE,
        .remedy = "ulimit -n",
    };
    size_t before = count_entries("/proc/self/fd");
    assert_int_equal(work_through(&descriptors, tiny_on(variant)),
                     STARTING | (WRITING & ~SWAPPING_ROWS) | VERIFYING_SAVES);
    assert_int_equal(count_entries("/proc/self/fd"), before);
}

CASE(checkpoint_may_have_more_files_than_there_are_descriptors) {
    enum {
        TABLES = 24,
        ROWS = 10
    };
    sw_context *context = open_context(16 * MIB, 0);
    sw_saver *saver = open_saver(context);
    known tables[TABLES];
    for (int i = 0; i < TABLES; i++) {
        tables[i] = open_known(context, 4);
        put_range(tables[i], 0, ROWS, i);
        OK(sw_saver_add_table(saver, (char[]){(char)('a' + i), '\0'}, tables[i].table));
    }
    allow_descriptors(4);
    OK(sw_saver_write(saver, FOLDER, NULL));
    for (int i = 0; i < TABLES; i++)
        bump_range(tables[i], 0, 1);
    write_once(saver, FOLDER, INCREMENTAL);
    OK(verify(context, FOLDER));
    AT_LEAST(count_entries(FOLDER), 2 * TABLES);
    OK(sw_checkpoint_compact(context, FOLDER, NULL));
    OK(sw_checkpoint_convert(context, FOLDER, SINGLE_FILE, NULL));
    sw_checkpoint *checkpoint = open_checkpoint(context, SINGLE_FILE);
    for (int i = 0; i < TABLES; i++) {
        known loaded = {load_named(checkpoint, (char[]){(char)('a' + i), '\0'}, NULL), 4};
        expect_range(loaded, 0, 1, i + 1);
        expect_range(loaded, 1, ROWS - 1, i);
    }
}

/* Threads */

static void allow_threads(uint64_t count) {
    set_limit(RLIMIT_NPROC, process_number("Threads") + count);
}

static void lift_threads(void) {
    set_limit(RLIMIT_NPROC, RLIM_INFINITY);
}

CASE(every_step_names_a_lack_of_threads_and_needs_few) {
    static const scarcity threads = {
        .allow = allow_threads,
        .lift = lift_threads,
        .most = 8,
        .status = SW_ERROR_SYSTEM,
        .error = EAGAIN,
        .remedy = "limit on processes",
    };
    if (geteuid() != 0)
        skip_case("only root can become a user who has no other process");
    become_ordinary_user();
    assert_true(work_through(&threads, tiny_on(variant)) & STARTING);
}

/* Addresses */

static void allow_addresses(uint64_t bytes) {
    set_limit(RLIMIT_AS, process_bytes("VmSize") + bytes);
}

static void lift_addresses(void) {
    set_limit(RLIMIT_AS, RLIM_INFINITY);
}

CASE(every_step_names_a_lack_of_addresses) {
    static const scarcity addresses = {
        .allow = allow_addresses,
        .lift = lift_addresses,
        .in_bytes = true,
        .most = 32 * MIB,
        .status = SW_ERROR_SYSTEM,
        .error = ENOMEM,
        .remedy = "limit",
    };
    skip_if_sanitized();
    activity needing = STARTING | SWAPPING_ROWS | LOADING_SAVES;
    assert_int_equal(work_through(&addresses, tiny_on(NULL)) & needing, needing);
}

CASE(default_budget_fits_the_limit) {
    skip_if_sanitized();
    DONE(setenv("TMPDIR", SWAP, 1));
    workload work = plan_workload((setup){0}, USUAL_BYTES);
    if (strcmp(variant, "addresses") == 0)
        allow_addresses(512 * MIB);
    else
        set_limit(RLIMIT_DATA, process_bytes("VmData") + 512 * MIB);
    work_until(&work, 0);
    assert_in_range(context_stats(work.context).host_budget_bytes, 64 * MIB, 256 * MIB);
}

/* Locked memory */

CASE(no_locked_memory_is_needed) {
    become_ordinary_user();
    set_limit(RLIMIT_MEMLOCK, strtoul(variant, NULL, 10) * KIB);
    workload work = plan_workload(tiny_on(NULL), USUAL_BYTES);
    OK(take_step(&work));
    bool has_ring = strcmp(context_stats(work.context).io_engine, "io_uring") == 0;
    assert_int_equal(warnings_with("falling back to libaio"), !has_ring);
    finish_workload(&work);
}

CASE(budget_holds_in_a_process_that_locks_its_memory) {
    skip_if_sanitized();
    if (geteuid() != 0)
        skip_case("only root may lock so much");
    mallopt(M_ARENA_MAX, 1);
    ALLOWED(mlockall(MCL_CURRENT | MCL_FUTURE));
    workload work = plan_workload(tiny_on(NULL), USUAL_BYTES);
    uint64_t before = process_bytes("VmRSS");
    OK(take_step(&work));
    sw_tensor *large = open_tensor(work.context, 64 * MIB, SW_ROLE_OTHER, 0);
    sw_tensor_close(large);
    finish_workload(&work);
    AT_MOST(process_bytes("VmHWM"), before + TINY + 16 * MIB);
}

/* Locked pages are not given back by the usual advice, and so keep their bytes. */
CASE(table_may_be_cleared_after_its_memory_was_locked) {
    enum {
        ROWS = 20000
    };
    skip_if_sanitized();
    known t = open_known(open_context(16 * MIB, 0), 4);
    put_range(t, 0, ROWS, 0);
    ALLOWED(mlockall(MCL_CURRENT | MCL_ONFAULT));
    OK(sw_table_clear(t.table));
    put_range(t, ROWS, ROWS, 1);
    expect_range(t, 0, ROWS, NO_VERSION);
    expect_range(t, ROWS, ROWS, 1);
}

int test_limits(void) {
    const struct CMUnitTest limits[] = {
        WITH(limit_on_file_size_is_an_error_and_no_signal, "blocking"),
        WITH(every_step_names_a_lack_of_descriptors_and_needs_few, "io_uring"),
        ONCE(checkpoint_may_have_more_files_than_there_are_descriptors),
        WITH(every_step_names_a_lack_of_threads_and_needs_few, "io_uring"),
        WITH(default_budget_fits_the_limit, "addresses"),
        WITH(default_budget_fits_the_limit, "data"),
        WITH(no_locked_memory_is_needed, "0 KiB"),
        ONCE(budget_holds_in_a_process_that_locks_its_memory),
        ONCE(table_may_be_cleared_after_its_memory_was_locked),
    };
    const struct CMUnitTest more_limits[] = {
        WITH(limit_on_file_size_is_an_error_and_no_signal, "io_uring"),
        WITH(limit_on_file_size_is_an_error_and_no_signal, "libaio"),
        WITH(limit_on_file_size_is_an_error_and_no_signal, "threads"),
        WITH(every_step_names_a_lack_of_descriptors_and_needs_few, "libaio"),
        WITH(every_step_names_a_lack_of_descriptors_and_needs_few, "threads"),
        WITH(every_step_names_a_lack_of_descriptors_and_needs_few, "blocking"),
        WITH(every_step_names_a_lack_of_threads_and_needs_few, "libaio"),
        WITH(every_step_names_a_lack_of_threads_and_needs_few, "threads"),
        WITH(every_step_names_a_lack_of_threads_and_needs_few, "blocking"),
        ONCE(every_step_names_a_lack_of_addresses),
        WITH(no_locked_memory_is_needed, "64 KiB"),
    };
    return RUN_CASES(limits, more_limits);
}
