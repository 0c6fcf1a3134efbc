/* How long copies have held callers up.
 *
 * A caller on the host is held up for as long as it waits. A caller with a stream is not: the
 * device may have work for long after. So its stream gets an event on either side of the wait, and
 * a thread takes the time between the two. */
#ifndef SW_TENSOR_DEVICE_TIMER_H
#define SW_TENSOR_DEVICE_TIMER_H

#include "tensor/device/twin.h"

enum {
    SW_WATCHES = 32
};

typedef struct sw_watch {
    sw_device_event *before;
    sw_device_event *after;
    sw_tensor *tensor; /* NULL once it is closed. */
    sw_role role;
    bool ended;
} sw_watch;

typedef struct sw_timer {
    pthread_t thread;
    pthread_cond_t work;
    bool running;
    uint64_t first; /* Watches `first` up to `end` are in use. */
    uint64_t end;
    sw_watch watches[SW_WATCHES];
} sw_timer;

/* One call's waits. Starts zeroed but for the first three. NULL stands for a carrier. */
typedef struct sw_waiter {
    sw_tensor *tensor;
    bool has_stream;
    sw_device_stream *stream;
    bool late;
    sw_watch *watch;
    uint64_t since;
    uint64_t excused; /* Nanoseconds spent waiting for the caller's own kernels. */
} sw_waiter;

struct sw_tensor_device_tier;

/* The body of the timer's thread; `argument` is the device tier. It takes the mutex. */
void *sw_timer_run(void *argument);

/* Comes before each wait. */
void sw_waiter_begin(sw_waiter *waiter);
/* Comes once the stream has been given all that it must wait for. */
void sw_waiter_end(sw_waiter *waiter);

/* Waits until the store changes. */
void sw_waiter_wait(sw_waiter *waiter, struct sw_tensor_store *store);

void sw_timer_forget(sw_timer *timer, const sw_tensor *tensor);

/* Adds to the statistics. `tensor` may be NULL, and then this needs no lock. */
void sw_timer_count(struct sw_tensor_device_tier *tier, sw_tensor *tensor, sw_role role,
                    uint64_t nanoseconds);

#endif
