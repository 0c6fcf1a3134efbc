/* Where other threads leave finished requests for the queue's thread, and wake it. For engines that
 * have no such place in the kernel. */
#ifndef SW_IO_INBOX_H
#define SW_IO_INBOX_H

#include <pthread.h>

#include "io/request.h"

typedef struct sw_io_inbox {
    pthread_mutex_t lock;
    pthread_cond_t has_news;
    sw_io_requests finished;
    bool woken;
} sw_io_inbox;

void sw_io_inbox_init(sw_io_inbox *inbox);
void sw_io_inbox_destroy(sw_io_inbox *inbox);

/* The request has its result. */
void sw_io_inbox_deliver(sw_io_inbox *inbox, sw_io_request *request);
void sw_io_inbox_wake(sw_io_inbox *inbox);

/* Sleeps until either has been called since the last return, and takes what was delivered. */
sw_io_requests sw_io_inbox_collect(sw_io_inbox *inbox);

#endif
