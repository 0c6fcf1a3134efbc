#include "disorder.h"

#include <sched.h>

#include "queue/engine.h"
#include "queue/inbox.h"
#include "table/support/basics.h"
#include "table/support/fault.h"

enum {
    MOST_WAITING = 1024
};

typedef struct shuffler {
    sw_inbox inbox; /* Only to sleep on. */
    rng random;
    size_t count;
    sw_request *waiting[MOST_WAITING];
} shuffler;

static uint64_t disorder_seed;
static _Atomic uint64_t overtakings;

void set_disorder(uint64_t seed) {
    disorder_seed = seed;
}

uint64_t requests_out_of_order(void) {
    return overtakings;
}

static int shuffler_open(void *state, const sw_engine_setup *wanted) {
    shuffler *self = state;
    AT_MOST(wanted->depth, MOST_WAITING);
    sw_inbox_init(&self->inbox);
    self->random.state = disorder_seed;
    return 0;
}

static void shuffler_close(void *state) {
    sw_inbox_destroy(&((shuffler *)state)->inbox);
}

static void shuffler_wake(void *state) {
    sw_inbox_wake(&((shuffler *)state)->inbox);
}

static sw_request *take_any(shuffler *self) {
    size_t at = random_below(&self->random, self->count);
    sw_request *request = self->waiting[at];
    for (self->count--, overtakings += at > 0; at < self->count; at++)
        self->waiting[at] = self->waiting[at + 1];
    return request;
}

static sw_requests shuffler_exchange(void *state, sw_requests fresh) {
    shuffler *self = state;
    while (fresh.first)
        self->waiting[self->count++] = sw_requests_pop(&fresh);
    if (self->count == 0)
        return sw_inbox_collect(&self->inbox);
    sched_yield();
    sw_requests finished = {0};
    if (random_below(&self->random, 2)) {
        sw_request *request = take_any(self);
        sw_request_perform(request);
        sw_requests_push(&finished, request);
    }
    return finished;
}

WRAPPED(sw_engine_named);

const sw_engine *__wrap_sw_engine_named(const char *name) {
    static const sw_engine disorderly = {
        .name = "threads",
        .state_bytes = sizeof(shuffler),
        .open = shuffler_open,
        .close = shuffler_close,
        .exchange = shuffler_exchange,
        .wake = shuffler_wake,
    };
    bool replaced = disorder_seed != 0 && strcmp(name, disorderly.name) == 0;
    return replaced ? &disorderly : __real_sw_engine_named(name);
}
