/* Everything that a user can do with a checkpoint, and what must hold whatever its files are. */
#ifndef TESTS_RELIABILITY_FUZZ_EXERCISE_H
#define TESTS_RELIABILITY_FUZZ_EXERCISE_H

#include "checkpoint/support/saving.h"

/* A small context without threads, the same for all runs. */
sw_context *shared_context(void);

typedef struct finding {
    bool loads;           /* Whether every object does. */
    uint64_t fingerprint; /* Of all that was loaded. */
    bool has_increments;
} finding;

/* Opens, lists, verifies and loads. */
finding examine(const char *path);

/* Also converts what loads, to a format that `choice` picks. */
finding exercise(const char *path, uint64_t choice);

/* The call must have failed as a reader may, with a message that names the checkpoint. */
void expect_refusal(sw_status status, const char *path);

#endif
