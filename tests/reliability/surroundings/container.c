/* A container's limit on memory, past which the kernel kills. */
#include "support/cases.h"
#include "support/control_group.h"
#include "support/filter.h"
#include "support/workload.h"

static uint64_t memory_limit(void) {
    return soaking() ? 48 * MIB : 12 * MIB;
}

static void work_with_the_defaults(void) {
    workload work = plan_workload((setup){0}, 2 * memory_limit());
    OK(take_step(&work));
    assert_in_range(context_stats(work.context).host_budget_bytes, memory_limit() / 4,
                    memory_limit() / 2);
    if (soaking()) {
        finish_workload(&work);
    } else {
        work_until(&work, WRITING_SAVES);
        OK(take_step(&work));
        OK(load_and_compare(&work, work.context, 0));
    }
}

CASE(data_of_four_times_the_limit_is_never_killed) {
    skip_if_sanitized();
    DONE(setenv("TMPDIR", SWAP, 1));
    if (strcmp(variant, "as in Docker") == 0)
        refuse_io_uring(EPERM);
    if (strcmp(variant, "without direct I/O") == 0)
        refuse_direct_io();
    run_with_memory_limit(memory_limit(), work_with_the_defaults);
}

int test_containers(void) {
    const struct CMUnitTest containers[] = {
        WITH(data_of_four_times_the_limit_is_never_killed, "without direct I/O"),
    };
    const struct CMUnitTest more_containers[] = {
        WITH(data_of_four_times_the_limit_is_never_killed, "plain"),
        WITH(data_of_four_times_the_limit_is_never_killed, "as in Docker"),
    };
    return RUN_CASES(containers, more_containers);
}
