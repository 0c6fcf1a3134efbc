#include "device/ascend/piece.h"

#include "base/error.h"

static size_t element_bytes(sw_dtype dtype) {
    return sw_dtype_bits(dtype) / 8;
}

void sw_piece_split(sw_piece *whole, sw_piece_step step, const void *job, uint32_t first,
                    uint32_t end, uint64_t item_bytes) {
    uint64_t room = sw_excess(whole->end - whole->next, whole->overhead);
    uint64_t most = sw_max(room / sw_max(item_bytes, 1), 1);
    while (first < end && whole->status == SW_OK) {
        uint32_t count = (uint32_t)sw_min(most, end - first);
        sw_piece piece = *whole;
        step(&piece, job, first, count);
        if (piece.status == SW_ERROR_BUDGET && count > 1) {
            most = count / 2;
        } else {
            whole->status = piece.status;
            first += count;
        }
    }
}

sw_view sw_view_matrix(const void *data, sw_dtype dtype, uint64_t rows, uint64_t columns) {
    return (sw_view){.data = (void *)data,
                     .dtype = dtype,
                     .rank = 2,
                     .shape = {(int64_t)rows, (int64_t)columns}};
}

sw_view sw_view_list(const uint32_t *indexes, uint64_t count) {
    return (sw_view){
        .data = (void *)indexes, .dtype = SW_INT32, .rank = 1, .shape = {(int64_t)count}};
}

sw_view sw_view_columns(sw_view matrix, size_t first_byte, sw_dtype dtype, uint64_t columns) {
    sw_view part = sw_view_matrix((void *)((uintptr_t)matrix.data + first_byte), dtype,
                                  matrix.shape[0], columns);
    part.strides[0] = matrix.shape[1] * element_bytes(matrix.dtype) / element_bytes(dtype);
    part.strides[1] = 1;
    part.has_strides = true;
    return part;
}

sw_view sw_view_as(sw_view view, sw_dtype dtype) {
    view.dtype = dtype;
    return view;
}

sw_view sw_piece_take(sw_piece *piece, sw_dtype dtype, uint64_t rows, uint64_t columns) {
    sw_view taken = sw_view_matrix((void *)piece->next, dtype, rows, columns);
    uint64_t bytes = sw_round_up(rows * columns * element_bytes(dtype) + SW_PIECE_PADDING,
                                 SW_PIECE_TENSOR_ALIGNMENT);
    if (bytes <= piece->end - piece->next)
        piece->next += bytes;
    else if (piece->status == SW_OK)
        piece->status =
            sw_fail(SW_ERROR_BUDGET, "it has no room for %s more", sw_size_text(bytes).text);
    return taken;
}

sw_view sw_piece_take_like(sw_piece *piece, sw_dtype dtype, sw_view matrix) {
    return sw_piece_take(piece, dtype, matrix.shape[0], matrix.shape[1]);
}

void sw_piece_enqueue(sw_piece *piece, const char *name, const sw_ascend_argument *arguments,
                      size_t count) {
    if (piece->status != SW_OK)
        return;
    uintptr_t start = sw_round_up(piece->next, SW_PIECE_OPERATOR_ALIGNMENT);
    uintptr_t end = sw_round_down(piece->end, SW_PIECE_PADDING);
    sw_ascend_call call = {.size = sizeof call,
                           .name = name,
                           .arguments = arguments,
                           .argument_count = count,
                           .stream = piece->stream,
                           .workspace = (void *)start,
                           .workspace_bytes = sw_excess(end, start + SW_PIECE_PADDING)};
    uint64_t bytes;
    if (!piece->measured)
        piece->status = sw_ascend_run(&call);
    else if (sw_ascend_measure(&call, &bytes) == SW_OK)
        *piece->measured = sw_max(*piece->measured, bytes);
}

void sw_piece_copy(sw_piece *piece, sw_view from, sw_view to) {
    SW_ENQUEUE(piece, "aclnnInplaceCopy", SW_TENSOR(to), SW_TENSOR(from));
}

void sw_piece_combine(sw_piece *piece, const char *name, sw_view a, sw_view b, sw_view out) {
    SW_ENQUEUE(piece, name, SW_TENSOR(a), SW_TENSOR(b), SW_TENSOR(out));
}

void sw_piece_combine_real(sw_piece *piece, const char *name, sw_view a, float b, sw_view out) {
    SW_ENQUEUE(piece, name, SW_TENSOR(a), SW_REAL(b), SW_TENSOR(out));
}

void sw_piece_add(sw_piece *piece, sw_view a, float factor, sw_view b, sw_view out) {
    SW_ENQUEUE(piece, "aclnnAdd", SW_TENSOR(a), SW_TENSOR(b), SW_REAL(factor), SW_TENSOR(out));
}

sw_view sw_piece_select(sw_piece *piece, sw_view matrix, sw_view indexes) {
    sw_view rows = sw_piece_take(piece, matrix.dtype, indexes.shape[0], matrix.shape[1]);
    SW_ENQUEUE(piece, "aclnnIndexSelect", SW_TENSOR(matrix), SW_NUMBER(SW_INT64, 0),
               SW_TENSOR(indexes), SW_TENSOR(rows));
    return rows;
}

sw_view sw_piece_count(sw_piece *piece, uint32_t first, uint32_t count) {
    sw_view numbers = sw_view_list(sw_piece_take(piece, SW_INT32, count, 1).data, count);
    SW_ENQUEUE(piece, "aclnnArange", SW_WHOLE(SW_INT64, first), SW_WHOLE(SW_INT64, first + count),
               SW_WHOLE(SW_INT64, 1), SW_TENSOR(numbers));
    return numbers;
}
