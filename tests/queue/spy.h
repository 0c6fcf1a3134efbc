/* Stands between the library and the system, through the linker's --wrap. It sees each request as
 * the kernel gets it, whatever the engine, and can hold it back, shorten it or fail it.
 *
 * Until it is switched on it takes no lock, so it hides no race from ThreadSanitizer. */
#ifndef SW_TESTS_QUEUE_SPY_H
#define SW_TESTS_QUEUE_SPY_H

#include "queue/queue.h"

#define WRAPPED(call) __typeof__(call) __real_##call, __wrap_##call

/* Returns the errno that the request is to fail with, or 0. It may lower `request->size`. Calls
 * come one at a time. */
typedef int (*spy_fault)(sw_file_direction direction, sw_file_span *request);

typedef struct spy_plan {
    spy_fault fault;
    bool hold;          /* Requests stop just short of the kernel until spy_release. */
    bool one_at_a_time; /* The kernel takes only the first request of each batch. */
    int refused_flags;  /* O_DIRECT, O_TMPFILE: opening with one fails as on a plainer system. */
    int allocate_error; /* The errno of fallocate. */
    /* Each returns the errno that this call is to fail with, or 0. */
    int (*open_fault)(int flags);
    int (*allocate_fault)(int mode);
} spy_plan;

typedef struct spy_report {
    size_t requests;
    size_t largest;
    size_t most_in_flight;
} spy_report;

/* Both forget what was seen. No request may be in flight when the spy is switched on. */
void spy_on(spy_plan next);
void spy_off(void);

void spy_await_in_flight(size_t count);
void spy_release(void);

spy_report spy_seen(void);

/* The descriptor that the latest successful `open` gave. */
int spy_last_descriptor(void);

#endif
