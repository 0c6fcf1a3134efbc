/* Changes to a JSON text that leave it JSON. Changed bytes seldom do. */
#ifndef TESTS_RELIABILITY_FUZZ_JSON_MUTATION_H
#define TESTS_RELIABILITY_FUZZ_JSON_MUTATION_H

#include "fuzzer.h"

/* Changes, removes, repeats or exchanges one value. As a fuzz_target's `mutate`. */
size_t mutate_json(char *text, size_t size, size_t capacity, rng *random);

/* The same for the first of several pieces, which a zero byte ends. */
size_t mutate_first_json(char *input, size_t size, size_t capacity, rng *random);

#endif
