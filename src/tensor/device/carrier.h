/* The threads that carry replicas ahead of need, one for each way, in the order of their queues.
 * A failure only ends the try: whoever needs the bytes will meet it again. */
#ifndef SW_TENSOR_DEVICE_CARRIER_H
#define SW_TENSOR_DEVICE_CARRIER_H

#include "tensor/device/twin.h"

typedef struct sw_carrier {
    struct sw_tensor_device_tier *tier;
    sw_way way;
    pthread_t thread;
    pthread_cond_t work;
    bool running;
    bool carrying;
    sw_link queue;
    uint64_t queued_bytes;
    sw_replica *awaited; /* The first in the queue, unless it has left that meanwhile. */
} sw_carrier;

/* The body of the thread of that sw_carrier. It takes the mutex. */
void *sw_carrier_run(void *argument);

/* Up go the pieces that are wanted, and down the dirty ones. Both may be repeated. */
void sw_carrier_enqueue(sw_replica *replica, sw_way way);
void sw_carrier_dequeue(sw_replica *replica, sw_way way);

#endif
