/* A lock for many readers and one writer, in which they take turns: readers that waited for a
 * writer all pass before it can close the gate again. Writers must exclude each other by other
 * means, and a writer may close a gate that it has closed already. */
#ifndef SW_BASE_GATE_H
#define SW_BASE_GATE_H

#include <pthread.h>
#include <stdint.h>

typedef struct sw_gate {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    unsigned closings;
    unsigned inside;
    unsigned waiting;
    uint64_t openings; /* Steady for a reader inside, and for whoever excludes the writers. */
} sw_gate;

void sw_gate_init(sw_gate *gate);
void sw_gate_destroy(sw_gate *gate);

void sw_gate_enter(sw_gate *gate);
void sw_gate_leave(sw_gate *gate);

/* Returns when the last reader has left. */
void sw_gate_close(sw_gate *gate);
void sw_gate_open(sw_gate *gate);

#endif
