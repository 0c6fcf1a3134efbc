/* Sandboxes and old kernels that refuse calls. */
#include <sys/syscall.h>

#include "support/cases.h"
#include "support/filter.h"
#include "support/scarcity.h"

static void expect_fallback_to(const char *engine) {
    workload work = plan_workload(tiny_on(NULL), USUAL_BYTES);
    OK(take_step(&work));
    assert_string_equal(context_stats(work.context).io_engine, engine);
    finish_workload(&work);
}

static void expect_engine_refused(const char *engine, int error) {
    sw_context *context;
    expect_refusal(try_context((setup){.host = TINY, .engine = engine}, &context),
                   SW_ERROR_UNAVAILABLE, error, "set aio_engine to auto");
    expect_message(engine);
}

CASE(without_io_uring_the_work_goes_to_libaio) {
    int error = strcmp(variant, "EPERM") == 0 ? EPERM : ENOSYS;
    tiny_on("libaio");
    refuse_io_uring(error);
    expect_engine_refused("io_uring", error);
    expect_fallback_to("libaio");
    assert_int_equal(warnings_with("falling back to libaio"), 1);
    assert_int_equal(warnings_with(strerror(error)), 1);
}

CASE(without_libaio_too_the_work_goes_to_threads) {
    refuse_io_uring(EPERM);
    refuse_libaio(ENOSYS);
    expect_engine_refused("libaio", ENOSYS);
    expect_fallback_to("threads");
    assert_int_equal(warnings_with("falling back to threads"), 1);
}

CASE(file_system_with_only_the_oldest_calls_is_enough) {
    refuse_direct_io();
    refuse_nameless_files();
    refuse_call(SYS_fallocate, EOPNOTSUPP);
    refuse_call(SYS_flock, ENOLCK);
    run_workload(tiny_on(NULL));
    assert_int_equal(warnings_with("direct I/O is refused in"), 1);
}

/* An older profile answers EPERM to each call that it has never heard of. */
CASE(sandbox_that_knows_no_newer_call_still_has_direct_io) {
    refuse_io_uring(EPERM);
    refuse_nameless_files();
    refuse_call(SYS_statx, EPERM);
    refuse_call(SYS_getrandom, EPERM);
    run_workload(tiny_on(NULL));
    assert_int_equal(warnings_with("direct I/O is refused"), 0);
}

int test_sandboxes(void) {
    const struct CMUnitTest sandboxes[] = {
        WITH(without_io_uring_the_work_goes_to_libaio, "EPERM"),
        ONCE(without_libaio_too_the_work_goes_to_threads),
        ONCE(file_system_with_only_the_oldest_calls_is_enough),
    };
    const struct CMUnitTest more_sandboxes[] = {
        WITH(without_io_uring_the_work_goes_to_libaio, "ENOSYS"),
        ONCE(sandbox_that_knows_no_newer_call_still_has_direct_io),
    };
    return RUN_CASES(sandboxes, more_sandboxes);
}
