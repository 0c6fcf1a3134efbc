/* A strict double of CANN, laid out as an installation, for ASCEND_HOME_PATH to name. Beyond what
 * double/core.h says:
 * - a thread has no context until it sets one, cannot give it up, and must not set an ended one;
 * - a copy within the device is queued only between multiples of 64 bytes;
 * - a tensor's storage starts at a multiple of 32 bytes;
 * - an operator checks its types and shapes, and overwrites the workspace that it asked for;
 * - an executor runs once, and the huge-memory hooks come in order;
 * - sums are not taken in the CPU's order, and a NaN has every bit of its fraction set.
 *
 * ASCEND_DOUBLE_WORKSPACE is the bytes that every operator asks for, besides room to copy the
 * tensors that are not contiguous, and ASCEND_DOUBLE_STRIDED_WORKSPACE more for each of those. The
 * functions below join the double's libraries. */
#ifndef ASCEND_DOUBLE_H
#define ASCEND_DOUBLE_H

#include <stdbool.h>
#include <stddef.h>

#include "vendor.h"

#define EXPORTED __attribute__((visibility("default")))

/* Notes a call in the journal. Returns the failure that is planned for it, or 0. */
EXPORTED outcome double_note(const char *function);
/* The calls noted on this thread since it last asked, each with a space after it, as far as they
 * fit. */
EXPORTED const char *double_read_journal(void);

/* Sets what aclGetRecentErrMsg tells this thread next, and returns `result`. */
EXPORTED outcome double_refuse(outcome result, const char *why);
EXPORTED _Noreturn void double_die(const char *why);

EXPORTED outcome double_check_context(void);
EXPORTED bool double_is_device_memory(const void *start, size_t bytes);
EXPORTED outcome double_enqueue(void *stream, void (*run)(const void *data), const void *data,
                                size_t bytes);
/* The same for work that calls double_expose on all the device memory that it touches. */
EXPORTED outcome double_enqueue_unexposed(void *stream, void (*run)(const void *data),
                                          const void *data, size_t bytes);
EXPORTED void double_expose(const void *start, size_t bytes);

#endif
