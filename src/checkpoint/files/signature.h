/* Telling what a file is that was taken for a checkpoint. */
#ifndef SW_CHECKPOINT_FILES_SIGNATURE_H
#define SW_CHECKPOINT_FILES_SIGNATURE_H

#include <stddef.h>

enum {
    SW_SIGNATURE_BYTES = 64
};

/* From a file's first SW_SIGNATURE_BYTES, or all of a shorter one: what it is and what to do, as in
 * "it is empty; ...". NULL if it is of no known kind. */
const char *sw_signature_describe(const void *start, size_t size);

#endif
