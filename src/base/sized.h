/* Public structs that begin with their own size, passed between programs and a library that were
 * built against different releases. */
#ifndef SW_BASE_SIZED_H
#define SW_BASE_SIZED_H

#include <stddef.h>

#include <stepwell/status.h>

/* Copies the caller's struct over `ours`, which holds the defaults for fields that an older caller
 * lacks. A larger struct, from a later release, is refused. `name` is the type's, for messages. */
sw_status sw_sized_read(void *ours, size_t our_size, const void *theirs, const char *name);

/* Fills the caller's struct from `ours`, as far as its size field allows, and keeps that field. */
sw_status sw_sized_write(void *theirs, const void *ours, size_t our_size, const char *name);

/* As sw_sized_write, for a struct whose size field is not set yet. */
sw_status sw_sized_init(void *theirs, size_t their_size, const void *ours, size_t our_size,
                        const char *name);

#endif
