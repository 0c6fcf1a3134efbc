/* The thread that carries chunks to and from the disk, and takes their checksums. */
#ifndef SW_TENSOR_DISK_MOVER_H
#define SW_TENSOR_DISK_MOVER_H

#include "queue/queue.h"
#include "tensor/chunk.h"

enum {
    SW_MOST_TRANSFERS = 32
};

typedef struct sw_transfer {
    sw_chunk *chunk; /* NULL while the struct is free. */
    uint64_t number;
    sw_file_direction direction;
    uint64_t checksum;
    sw_file_span span;
    sw_token token;
} sw_transfer;

typedef struct sw_mover {
    pthread_t thread;
    bool running;
    bool resting;
    bool stopping;
    uint64_t started;
    unsigned in_flight[2]; /* By direction. */
    sw_transfer transfers[SW_MOST_TRANSFERS];
} sw_mover;

struct sw_tensor_store;

/* Tells it that there are chunks to read or to write. */
void sw_mover_wake(struct sw_tensor_store *store);

/* Neither needs the mutex. A stop follows even a failed start, once no tensor is left. */
sw_status sw_mover_start(struct sw_tensor_store *store);
void sw_mover_stop(struct sw_tensor_store *store);

#endif
