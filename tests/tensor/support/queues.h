/* A caller's work on the accelerator. That work is only queued, and its results are compared later,
 * so the doubles run it as late as the library's own ordering lets them. */
#ifndef TESTS_TENSOR_QUEUES_H
#define TESTS_TENSOR_QUEUES_H

#include <unistd.h>

#include "patterns.h"
#include "table/support/accelerator.h"
#include "table/support/known.h"

enum {
    QUEUES = 4,
    MOST_CHECKS = 256,
    IDLE_STEPS = 8, /* After so many, unused device memory is freed. */
};

/* The most that one piece of work may read or write. */
#define SCRATCH_BYTES (4 * MIB)

typedef struct check {
    const char *got;
    const char *wanted;
    size_t size;
} check;

/* A stream, for one thread at a time. */
typedef struct queue {
    void *stream;
    char *scratch; /* Device memory of the caller's own. */
    char *pinned;
    size_t used;
    check checks[MOST_CHECKS];
    size_t check_count;
    bool went_wrong;
} queue;

extern queue queues[QUEUES]; /* The first has the default stream. */

/* As find_accelerator, with the queues. */
void open_accelerator(int argc, char **argv);
void close_accelerator(void);
bool is_on_double(void);

/* With one more setting, unless `name` is NULL. */
sw_context *open_context_on_device(setup wanted, uint64_t device_bytes, const char *name,
                                   const char *value);
/* Also checks the queues' work, and that the device memory is all free again. */
void close_context_on_device(sw_context *context);

/* The next seven check nothing, so any thread may use them. What goes wrong shows at the finish. */

/* Keeps a real stream busy for a while. A double's is as late as can be anyway. */
void queue_delay(queue *q);
void queue_store(queue *q, void *to, const void *bytes, size_t size);
void queue_expect(queue *q, const void *from, const void *wanted, size_t size);
/* Waits for the stream, and tells whether all has been as expected since the last finish. */
bool finish_queue(queue *q);

/* Acquires a range on the device and releases it. In between, unless it is overwritten, it is
 * expected to be pattern `old`; and unless it is only read, it becomes `fresh`. */
sw_status use_on_device(queue *q, sw_tensor *tensor, uint64_t offset, size_t size, sw_access access,
                        uint64_t old, uint64_t fresh);
sw_status use_all_on_device(queue *q, sw_tensor *tensor, sw_access access, uint64_t old,
                            uint64_t fresh);

/* Looks up rows from `first` on, which are expected at that version. */
sw_status expect_rows_on_device(queue *q, known t, size_t first, size_t count, int version);

void finish_queues(void);

/* A copy on the host, once the stream has got there. */
void fetch_from_device(queue *q, void *to, const void *from, size_t size);

/* Waits until the work in the background has made the condition true. */
#define AWAIT(condition)                              \
    for (int waited = 0; !(condition); waited++) {    \
        if (waited == 60000)                          \
            fail_msg("never came true: " #condition); \
        usleep(1000);                                 \
    }

#endif
