/* Runs libFuzzer on one reader, in a folder of its own, from seeds that are made on the spot.
 *
 * The quick form makes a fixed number of runs, and the long form goes on for a minute. Arguments go
 * to libFuzzer: a flag such as -print_coverage=1, or the file in which a failure left its input. */
#ifndef TESTS_RELIABILITY_FUZZ_FUZZER_H
#define TESTS_RELIABILITY_FUZZ_FUZZER_H

#include <jansson.h>

#include "checkpoint/support/files.h"

typedef struct fuzz_target {
    const char *name;
    unsigned quick_runs;
    /* Makes what all runs share, and calls add_seed. */
    void (*prepare)(void);
    /* Returns whether the reader took the input as sound. */
    bool (*run)(contents input);
    /* NULL, or a change that keeps the input's structure. Gives the new size, or 0 to leave it to
     * libFuzzer. */
    size_t (*mutate)(char *input, size_t size, size_t capacity, rng *random);
} fuzz_target;

/* Each program defines this. */
extern const fuzz_target target;

void add_seed(const void *bytes, size_t size);
void add_json_seed(const json_t *value);

/* libFuzzer's own change to a run of bytes. */
size_t mutate_bytes(void *bytes, size_t size, size_t capacity);
/* A number near `old`, or near a power of two. */
uint64_t edgy_number(uint64_t old, rng *random);

#define PICK(random, array) (array)[random_below(random, COUNT_OF(array))]

#endif
