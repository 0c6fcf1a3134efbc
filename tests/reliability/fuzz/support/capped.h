/* Calls in a child that has little memory and processor time. Unlike a clock, neither cap depends
 * on the machine's load. */
#ifndef TESTS_RELIABILITY_FUZZ_CAPPED_H
#define TESTS_RELIABILITY_FUZZ_CAPPED_H

#include "checkpoint/support/saving.h"

typedef sw_status path_call(sw_context *context, const char *path);

/* The call must give `status` and a message with `words`, while it takes at most `memory` beyond
 * its context's budget, and a few seconds. */
void expect_capped(path_call *call, const char *path, uint64_t memory, sw_status status,
                   const char *words);

/* Opens the checkpoint, and loads each object as a table or a tensor. */
path_call load_all;

#endif
