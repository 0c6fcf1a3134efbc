/* A piece of a row operation: operators queued one after another, on tensors in the workspace.
 *
 * A piece keeps its first failure and queues nothing after it, so its steps need no checks. One
 * that does not fit the workspace is tried again at half the size. So only its last operator may
 * change what it reads. */
#ifndef SW_DEVICE_ASCEND_PIECE_H
#define SW_DEVICE_ASCEND_PIECE_H

#include <stepwell/ascend.h>

#include "base/numbers.h"
#include "device/device.h"

enum {
    SW_PIECE_TENSOR_ALIGNMENT = 64,
    SW_PIECE_OPERATOR_ALIGNMENT = 512,
    /* CANN wants this much behind each part of an allocation, once that is rounded up to as much.
     */
    SW_PIECE_PADDING = 32,
};

typedef struct sw_piece {
    sw_device_stream *stream;
    uintptr_t next; /* What is left of the workspace. Operators get all of it. */
    uintptr_t end;
    uint64_t overhead;  /* What an operator takes of that, however little it does. */
    uint64_t *measured; /* If set, nothing is queued, and this gets the largest workspace. */
    sw_status status;
} sw_piece;

typedef sw_ascend_tensor sw_view;

/* Does `count` items of a job, from `first` on. */
typedef void (*sw_piece_step)(sw_piece *piece, const void *job, uint32_t first, uint32_t count);

/* Does the items `first` up to `end`, each of which takes about `item_bytes` of the workspace. */
void sw_piece_split(sw_piece *whole, sw_piece_step step, const void *job, uint32_t first,
                    uint32_t end, uint64_t item_bytes);

/* Views. A matrix is contiguous, and a list has one axis. */

sw_view sw_view_matrix(const void *data, sw_dtype dtype, uint64_t rows, uint64_t columns);
sw_view sw_view_list(const uint32_t *indexes, uint64_t count);
/* Part of each row of a contiguous matrix, as another type. */
sw_view sw_view_columns(sw_view matrix, size_t first_byte, sw_dtype dtype, uint64_t columns);
/* The same bytes as another type of the same size. */
sw_view sw_view_as(sw_view view, sw_dtype dtype);

/* A matrix in the workspace, until the piece ends. */
sw_view sw_piece_take(sw_piece *piece, sw_dtype dtype, uint64_t rows, uint64_t columns);
sw_view sw_piece_take_like(sw_piece *piece, sw_dtype dtype, sw_view matrix);

/* Operators. An output may be one of the inputs, which are broadcast to its shape. */

#define SW_TENSOR(view) \
    { .kind = SW_ASCEND_TENSOR, .tensors = &(view) }
#define SW_REAL(value) \
    { .kind = SW_ASCEND_SCALAR, .dtype = SW_FLOAT32, .real = (value) }
#define SW_WHOLE(type, value) \
    { .kind = SW_ASCEND_SCALAR, .dtype = (type), .integer = (int64_t)(value) }
#define SW_NUMBER(type, value) \
    { .kind = SW_ASCEND_NUMBER, .dtype = (type), .integer = (value) }

#define SW_ENQUEUE(piece, name, ...)                                            \
    do {                                                                        \
        const sw_ascend_argument sw_arguments[] = {__VA_ARGS__};                \
        sw_piece_enqueue(piece, name, sw_arguments, SW_COUNT_OF(sw_arguments)); \
    } while (0)

void sw_piece_enqueue(sw_piece *piece, const char *name, const sw_ascend_argument *arguments,
                      size_t count);

/* Also converts, rounding to nearest. */
void sw_piece_copy(sw_piece *piece, sw_view from, sw_view to);
/* An operator of two tensors, such as aclnnMul. */
void sw_piece_combine(sw_piece *piece, const char *name, sw_view a, sw_view b, sw_view out);
/* An operator of a float32 tensor and a number, such as aclnnMuls. */
void sw_piece_combine_real(sw_piece *piece, const char *name, sw_view a, float b, sw_view out);
/* a + factor * b, in float32. */
void sw_piece_add(sw_piece *piece, sw_view a, float factor, sw_view b, sw_view out);
/* Rows of a contiguous matrix, in the workspace. */
sw_view sw_piece_select(sw_piece *piece, sw_view matrix, sw_view indexes);
/* A list of the numbers from `first` on, in the workspace. */
sw_view sw_piece_count(sw_piece *piece, uint32_t first, uint32_t count);

#endif
