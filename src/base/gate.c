#include "base/gate.h"

void sw_gate_init(sw_gate *gate) {
    *gate = (sw_gate){0};
    pthread_mutex_init(&gate->mutex, NULL);
    pthread_cond_init(&gate->changed, NULL);
}

void sw_gate_destroy(sw_gate *gate) {
    pthread_cond_destroy(&gate->changed);
    pthread_mutex_destroy(&gate->mutex);
}

void sw_gate_enter(sw_gate *gate) {
    pthread_mutex_lock(&gate->mutex);
    if (gate->closings == 0) {
        gate->inside++;
    } else {
        gate->waiting++;
        for (uint64_t seen = gate->openings; gate->openings == seen;)
            pthread_cond_wait(&gate->changed, &gate->mutex);
    }
    pthread_mutex_unlock(&gate->mutex);
}

void sw_gate_leave(sw_gate *gate) {
    pthread_mutex_lock(&gate->mutex);
    if (--gate->inside == 0 && gate->closings > 0)
        pthread_cond_broadcast(&gate->changed);
    pthread_mutex_unlock(&gate->mutex);
}

void sw_gate_close(sw_gate *gate) {
    pthread_mutex_lock(&gate->mutex);
    gate->closings++;
    while (gate->inside > 0)
        pthread_cond_wait(&gate->changed, &gate->mutex);
    pthread_mutex_unlock(&gate->mutex);
}

void sw_gate_open(sw_gate *gate) {
    pthread_mutex_lock(&gate->mutex);
    if (--gate->closings == 0) {
        gate->openings++;
        gate->inside = gate->waiting;
        gate->waiting = 0;
        pthread_cond_broadcast(&gate->changed);
    }
    pthread_mutex_unlock(&gate->mutex);
}
