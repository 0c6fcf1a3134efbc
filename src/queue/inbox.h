/* Where other threads leave finished requests for the queue's thread, and wake it. For engines that
 * have no such place in the kernel. */
#ifndef SW_QUEUE_INBOX_H
#define SW_QUEUE_INBOX_H

#include <pthread.h>

#include "queue/request.h"

typedef struct sw_inbox {
    pthread_mutex_t lock;
    pthread_cond_t has_news;
    sw_requests finished;
    bool woken;
} sw_inbox;

void sw_inbox_init(sw_inbox *inbox);
void sw_inbox_destroy(sw_inbox *inbox);

/* The request has its result. */
void sw_inbox_deliver(sw_inbox *inbox, sw_request *request);
void sw_inbox_wake(sw_inbox *inbox);

/* Sleeps until either has been called since the last return, and takes what was delivered. */
sw_requests sw_inbox_collect(sw_inbox *inbox);

#endif
