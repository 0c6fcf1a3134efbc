/* Threads, clocks and the process, from the operating system. Locks are pthread's own. */
#ifndef SW_BASE_OS_THREAD_H
#define SW_BASE_OS_THREAD_H

#include <pthread.h>
#include <stdint.h>

#include <stepwell/status.h>

/* Starts a thread with a small stack and every signal blocked but those of faults, so that the
 * program's handlers run on its own threads. `name` has at most 15 characters. */
sw_status sw_os_thread_start(const char *name, void *(*run)(void *), void *argument,
                             pthread_t *thread);
void sw_os_thread_join(pthread_t thread);

/* Lets another thread that is ready run on this CPU. */
void sw_os_yield(void);

/* Sleeps for a millisecond, before a call that the system had no room for is tried again. */
void sw_os_back_off(void);

/* A monotonic clock. */
uint64_t sw_os_nanoseconds(void);

/* Bits that differ from run to run. */
uint64_t sw_os_entropy(void);

/* A number that changes in a forked child. Costs no system call. */
unsigned sw_os_process_generation(void);

#endif
