#include "elements.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/math/rounding.h"

#define DEVICE_NAN_BITS 0x7FFFFFFFU

bool is_known_type(int dtype) {
    return is_floating(dtype) || dtype == SW_ACL_INT32 || dtype == SW_ACL_INT64 ||
           dtype == SW_ACL_BOOL;
}

bool is_index_list(const view *of) {
    return of->rank == 1 && (of->dtype == SW_ACL_INT32 || of->dtype == SW_ACL_INT64);
}

bool have_one_shape(const view *a, const view *b) {
    return a->rank == b->rank && memcmp(a->shape, b->shape, sizeof a->shape) == 0;
}

bool broadcasts_to(const view *from, const view *to) {
    for (int axis = 1; axis <= from->rank; axis++) {
        int64_t length = from->shape[from->rank - axis];
        if (axis > to->rank || (length != 1 && length != to->shape[to->rank - axis]))
            return false;
    }
    return true;
}

static sw_dtype half_type(int dtype) {
    return dtype == SW_ACL_FLOAT16 ? SW_FLOAT16 : SW_BFLOAT16;
}

static void read_line(int dtype, const void *first, int64_t stride, int64_t count, number *out) {
    if (dtype == SW_ACL_FLOAT)
        for (int64_t i = 0; i < count; i++)
            out[i].real = ((const float *)first)[i * stride];
    else if (dtype == SW_ACL_INT32)
        for (int64_t i = 0; i < count; i++)
            out[i].whole = ((const int32_t *)first)[i * stride];
    else if (dtype == SW_ACL_INT64)
        for (int64_t i = 0; i < count; i++)
            out[i].whole = ((const int64_t *)first)[i * stride];
    else if (dtype == SW_ACL_BOOL)
        for (int64_t i = 0; i < count; i++)
            out[i].whole = ((const uint8_t *)first)[i * stride];
    else
        for (int64_t i = 0; i < count; i++)
            out[i].real = sw_widen(half_type(dtype), ((const uint16_t *)first)[i * stride]);
}

static void write_line(int dtype, void *first, int64_t stride, int64_t count, const number *in) {
    if (dtype == SW_ACL_FLOAT)
        for (int64_t i = 0; i < count; i++)
            ((uint32_t *)first)[i * stride] =
                __builtin_isnan(in[i].real) ? DEVICE_NAN_BITS : sw_bits(in[i].real);
    else if (dtype == SW_ACL_INT32)
        for (int64_t i = 0; i < count; i++)
            ((uint32_t *)first)[i * stride] = (uint32_t)in[i].whole;
    else if (dtype == SW_ACL_INT64)
        for (int64_t i = 0; i < count; i++)
            ((int64_t *)first)[i * stride] = in[i].whole;
    else if (dtype == SW_ACL_BOOL)
        for (int64_t i = 0; i < count; i++)
            ((uint8_t *)first)[i * stride] = in[i].whole != 0;
    else
        for (int64_t i = 0; i < count; i++)
            ((uint16_t *)first)[i * stride] = sw_round_to_nearest(half_type(dtype), in[i].real);
}

/* The stride of `of` along an axis of the shape that it is broadcast to, counted from the last. */
static int64_t stride_along(const view *of, int from_last) {
    int axis = of->rank - 1 - from_last;
    return axis < 0 || of->shape[axis] == 1 ? 0 : of->strides[axis];
}

static int64_t line_length(const view *of) {
    return of->rank ? of->shape[of->rank - 1] : 1;
}

static char *line_start(const view *of, const view *like, int64_t line) {
    int64_t offset = 0;
    for (int from_last = 1; from_last < like->rank; from_last++) {
        int64_t length = like->shape[like->rank - 1 - from_last];
        bool is_first = from_last == like->rank - 1;
        offset += (is_first ? line : line % length) * stride_along(of, from_last);
        line = is_first ? 0 : line / length;
    }
    return of->data + offset * (int64_t)element_bytes(of->dtype);
}

number *load(const view *from, const view *like) {
    int64_t count = count_elements(like);
    int64_t length = line_length(like);
    number *values = calloc((size_t)count + 1, sizeof *values);
    if (!values)
        double_die("out of host memory");
    for (int64_t line = 0; line * length < count; line++)
        read_line(from->dtype, line_start(from, like, line), stride_along(from, 0), length,
                  values + line * length);
    return values;
}

void store(number *values, const view *to) {
    int64_t count = count_elements(to);
    int64_t length = line_length(to);
    for (int64_t line = 0; line * length < count; line++)
        write_line(to->dtype, line_start(to, to, line), stride_along(to, 0), length,
                   values + line * length);
    free(values);
}
