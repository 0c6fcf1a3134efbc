/* Worker threads that share a call's tasks with the calling thread. */
#ifndef SW_BASE_WORKERS_H
#define SW_BASE_WORKERS_H

#include <stddef.h>

#include <stepwell/status.h>

typedef struct sw_workers sw_workers;

typedef void (*sw_task)(void *job, size_t index);

/* `threads` counts the caller. The others start when there is first work for them. */
sw_status sw_workers_create(size_t threads, sw_workers **workers);
void sw_workers_close(sw_workers *workers);

/* The memory that sw_workers_create allocates. */
size_t sw_workers_footprint(size_t threads);

/* Runs task(job, i) for each i below `count`, started in rising order, and returns when all are
 * done. While the workers are busy with another caller's job, or cannot start, the caller does it
 * all. */
void sw_workers_run(sw_workers *workers, size_t count, sw_task task, void *job);

#endif
