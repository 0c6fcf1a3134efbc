/* An I/O engine that leaves its requests waiting, and then does them in a random order. */
#ifndef TESTS_FAULTS_DISORDER_H
#define TESTS_FAULTS_DISORDER_H

#include <stdint.h>

/* Unless `seed` is 0, it stands in for the engine "threads" in the contexts made from now on. */
void set_disorder(uint64_t seed);

/* How many requests have finished while an earlier one waited. */
uint64_t requests_out_of_order(void);

#endif
