/* The workload under a resource that runs short at every step. */
#ifndef TESTS_SURROUNDINGS_SCARCITY_H
#define TESTS_SURROUNDINGS_SCARCITY_H

#include "workload.h"

typedef struct scarcity {
    void (*allow)(uint64_t amount); /* Leaves only that much of the resource. */
    void (*lift)(void);
    bool in_bytes;       /* Otherwise it is counted one by one. */
    uint64_t most;       /* No step may need more. */
    bool spares_reading; /* What was written before can be read while it lasts. */

    /* What a refused call gives, with the system's words for the errno. An engine that cannot start
     * is SW_ERROR_UNAVAILABLE instead. */
    sw_status status;
    int error;
    const char *remedy;
} scarcity;

/* Takes each step with none of the resource, and again with more and more until it succeeds. After
 * each failure the error must be clear, and nothing lost. Tells which activities were refused. */
activity work_through(const scarcity *shortage, setup where);

/* The status, errno, cause and remedy of the latest failure. */
void expect_refusal(sw_status got, sw_status wanted, int error, const char *remedy);

#endif
