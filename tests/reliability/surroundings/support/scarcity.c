#include "scarcity.h"

#include <inttypes.h>

#include "cases.h"

void expect_refusal(sw_status got, sw_status wanted, int error, const char *remedy) {
    FAILS(got, wanted, remedy);
    expect_message(strerror(error));
    assert_int_equal(sw_last_errno(), error);
    tally->refusals++;
}

/* Bytes are no multiple of a sector, but by chance. */
static uint64_t more_than(const scarcity *shortage, uint64_t amount, rng *random) {
    if (!shortage->in_bytes)
        return amount + 1;
    if (soaking())
        return smaller(amount + 1 + random_below(random, MIB + amount), shortage->most);
    return amount == 0 ? MIB + random_below(random, MIB) : smaller(8 * amount, shortage->most);
}

static void expect_clear_error(const scarcity *shortage, const workload *work, sw_status status,
                               uint64_t amount) {
    bool lacks_engine = status == SW_ERROR_UNAVAILABLE && next_activity(work) == STARTING;
    sw_status wanted = lacks_engine ? status : shortage->status;
    if (status != wanted || sw_last_errno() != shortage->error ||
        !strstr(sw_last_error(), shortage->remedy) || amount >= shortage->most)
        print_error("could not %s with %" PRIu64 " left: %s\n", next_step_name(work), amount,
                    sw_last_error());
    expect_refusal(status, wanted, shortage->error, shortage->remedy);
    assert_true(amount < shortage->most);
}

static bool is_refused(const scarcity *shortage, workload *work, uint64_t amount) {
    shortage->allow(amount);
    sw_status status = take_step(work);
    if (!shortage->spares_reading)
        shortage->lift();
    if (status == SW_OK)
        return false;
    expect_clear_error(shortage, work, status, amount);
    expect_nothing_lost(work);
    return true;
}

activity work_through(const scarcity *shortage, setup where) {
    rng random = {chosen_seed()};
    workload work = plan_workload(where, USUAL_BYTES);
    activity refused = 0;
    for (activity next; (next = next_activity(&work)) != 0;) {
        for (uint64_t amount = 0; is_refused(shortage, &work, amount);
             amount = more_than(shortage, amount, &random))
            refused |= next;
    }
    shortage->lift();
    finish_workload(&work);
    return refused;
}
