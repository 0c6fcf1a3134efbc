#include "base/dtype.h"

#include <string.h>

#include "base/error.h"
#include "base/numbers.h"

#define MOST_BITS (UINT64_C(1) << 60)

static const struct {
    const char *name;
    size_t bits;
} types[] = {
    [SW_FLOAT32] = {"float32", 32},
    [SW_FLOAT16] = {"float16", 16},
    [SW_BFLOAT16] = {"bfloat16", 16},
    [SW_INT32] = {"int32", 32},
    [SW_INT64] = {"int64", 64},
    [SW_FLOAT64] = {"float64", 64},
    [SW_INT16] = {"int16", 16},
    [SW_INT8] = {"int8", 8},
    [SW_INT4] = {"int4", 4},
    [SW_UINT64] = {"uint64", 64},
    [SW_UINT32] = {"uint32", 32},
    [SW_UINT16] = {"uint16", 16},
    [SW_UINT8] = {"uint8", 8},
    [SW_BOOL] = {"bool", 8},
    [SW_COMPLEX64] = {"complex64", 64},
    [SW_COMPLEX128] = {"complex128", 128},
    [SW_FLOAT8_E4M3FN] = {"float8_e4m3fn", 8},
    [SW_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 8},
    [SW_FLOAT8_E5M2] = {"float8_e5m2", 8},
    [SW_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 8},
    [SW_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", 8},
    [SW_FLOAT6_E2M3FN] = {"float6_e2m3fn", 6},
    [SW_FLOAT6_E3M2FN] = {"float6_e3m2fn", 6},
    [SW_FLOAT4_E2M1FN] = {"float4_e2m1fn", 4},
    [SW_UTF32] = {"utf32", 32},
};

const char *sw_dtype_name(sw_dtype dtype) {
    return (size_t)dtype < SW_COUNT_OF(types) ? types[dtype].name : NULL;
}

size_t sw_dtype_bits(sw_dtype dtype) {
    return (size_t)dtype < SW_COUNT_OF(types) ? types[dtype].bits : 0;
}

bool sw_dtype_named(const char *name, sw_dtype *dtype) {
    for (size_t i = 0; i < SW_COUNT_OF(types); i++) {
        if (strcmp(types[i].name, name) == 0) {
            *dtype = (sw_dtype)i;
            return true;
        }
    }
    return false;
}

bool sw_dtype_array_bytes(sw_dtype dtype, size_t rank, const uint64_t *shape, uint64_t *bytes) {
    uint64_t bits = sw_dtype_bits(dtype);
    bool empty = false;
    for (size_t axis = 0; axis < rank; axis++) {
        empty |= shape[axis] == 0;
        if (__builtin_mul_overflow(bits, sw_max(shape[axis], 1), &bits) || bits >= MOST_BITS)
            return false;
    }
    *bytes = empty ? 0 : sw_divide_up(bits, 8);
    return true;
}

sw_status sw_dtype_check_array(sw_dtype dtype, size_t rank, const uint64_t *shape,
                               uint64_t *bytes) {
    if (!sw_dtype_name(dtype))
        return sw_fail(SW_ERROR_ARGUMENT, "`dtype` is %d; use an sw_dtype", (int)dtype);
    if (rank > SW_MAX_ARRAY_RANK || (!shape && rank > 0) ||
        !sw_dtype_array_bytes(dtype, rank, shape, bytes))
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the shape is NULL or too large; pass at most %d lengths, of an array that "
                       "can exist",
                       SW_MAX_ARRAY_RANK);
    return SW_OK;
}
