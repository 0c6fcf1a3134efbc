/* Tensors whose right bytes can be computed from a pattern's number and their offset, so that a
 * test needs no copy of them. Pattern 0 is zeros. */
#ifndef TESTS_TENSOR_PATTERNS_H
#define TESTS_TENSOR_PATTERNS_H

#include "table/support/basics.h"

/* The size of a chunk under the TINY budget. */
#define CHUNK (32 * KIB)

/* A context with one more setting. */
sw_context *open_context_setting(setup wanted, const char *name, const char *value);

sw_status try_tensor(sw_context *context, uint64_t bytes, sw_role role, sw_tensor **tensor);
sw_tensor *open_tensor(sw_context *context, uint64_t bytes, sw_role role, uint64_t pattern);
sw_tensor_info tensor_info(sw_tensor *tensor);

/* These check nothing, so any thread may use them. */
void make_pattern(uint64_t pattern, uint64_t offset, size_t size, void *data);
bool is_pattern(uint64_t pattern, uint64_t offset, size_t size, const void *data);
sw_status write_pattern(sw_tensor *tensor, uint64_t offset, size_t size, uint64_t pattern);
/* One read. `right` tells whether it gave the pattern. */
sw_status read_pattern(sw_tensor *tensor, uint64_t offset, size_t size, uint64_t pattern,
                       bool *right);
/* Acquires a range and releases it. */
sw_status use_range(sw_tensor *tensor, uint64_t offset, size_t size, sw_access access);

/* The whole tensor, in as many calls of moderate size as it takes; all must succeed. */
void fill_tensor(sw_tensor *tensor, uint64_t pattern);
void expect_tensor(sw_tensor *tensor, uint64_t pattern);

/* Waits until the work in the background has left that much of the tensor in memory. */
void await_host_bytes(sw_tensor *tensor, uint64_t bytes);

#endif
