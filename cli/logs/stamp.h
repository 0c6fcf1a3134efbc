/* Tells files apart without reading all of a large one. */
#ifndef CLI_LOGS_STAMP_H
#define CLI_LOGS_STAMP_H

#include <stdbool.h>
#include <stdint.h>

#include "common/problem.h"

/* Zeros stand for none, which is what a pipe has. Checkpoints hold stamps, so the way they are made
 * must not change. */
typedef struct file_stamp {
    uint64_t bytes;
    uint64_t hash; /* Of a file up to 4 MiB; of 64 evenly spaced stretches of a larger one. */
} file_stamp;

bool stamp_take(const char *path, file_stamp *stamp, problem *why);

#endif
