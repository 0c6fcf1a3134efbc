/* What the tests of a checkpoint's files share. */
#ifndef SW_TESTS_CHECKPOINT_FILES_SUPPORT_H
#define SW_TESTS_CHECKPOINT_FILES_SUPPORT_H

#include <string.h>

#include "checkpoint/files/stream.h"

#include "queue/plain.h"

/* The `index`th stream's buffer, of at most a MiB, from the far end of `incoming`. */
static inline sw_buffer buffer_of(size_t index, size_t pages) {
    return (sw_buffer){incoming + BUFFER_BYTES - (index + 1) * SW_MIB, pages * PAGE};
}

static inline sw_status append(void *user, const void *bytes, size_t size) {
    char **end = user;
    *end = mempcpy(*end, bytes, size);
    return SW_OK;
}

/* Copies what it takes to `*end`, and moves that on. */
static inline sw_sink appending_at(char **end) {
    return (sw_sink){append, end};
}

#endif
