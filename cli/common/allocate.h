/* The command's own memory, which is a few MiB. If the system refuses it, the command says so and
 * exits, so these never return NULL. */
#ifndef CLI_COMMON_ALLOCATE_H
#define CLI_COMMON_ALLOCATE_H

#include <stddef.h>

/* `count` zeroed elements. */
void *allocate(size_t count, size_t element_bytes) __attribute__((returns_nonnull));

/* As realloc. */
void *reallocate(void *array, size_t count, size_t element_bytes) __attribute__((returns_nonnull));

#endif
