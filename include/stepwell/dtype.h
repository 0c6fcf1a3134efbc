/* The types of keys, of a table's values, and of a dense array's elements. All are little-endian.
 */
#ifndef STEPWELL_DTYPE_H
#define STEPWELL_DTYPE_H

#include <stddef.h>

#include <stepwell/status.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SW_MAX_ARRAY_RANK 64

/* A table's values take the first three, and its keys the next two; an array or a tensor, any.
 * Elements of fewer than 8 bits are packed. */
typedef enum sw_dtype {
    SW_FLOAT32 = 0,
    SW_FLOAT16 = 1,
    SW_BFLOAT16 = 2,
    SW_INT32 = 3,
    SW_INT64 = 4,
    SW_FLOAT64 = 5,
    SW_INT16 = 6,
    SW_INT8 = 7,
    SW_INT4 = 8,
    SW_UINT64 = 9,
    SW_UINT32 = 10,
    SW_UINT16 = 11,
    SW_UINT8 = 12,
    SW_BOOL = 13,
    SW_COMPLEX64 = 14,
    SW_COMPLEX128 = 15,
    SW_FLOAT8_E4M3FN = 16,
    SW_FLOAT8_E4M3FNUZ = 17,
    SW_FLOAT8_E5M2 = 18,
    SW_FLOAT8_E5M2FNUZ = 19,
    SW_FLOAT8_E8M0FNU = 20,
    SW_FLOAT6_E2M3FN = 21,
    SW_FLOAT6_E3M2FN = 22,
    SW_FLOAT4_E2M1FN = 23,
    SW_UTF32 = 24, /* Code points. An array of one axis is a text. */
} sw_dtype;

/* The type's name in lower case, such as "bfloat16"; static. NULL if there is no such type. */
SW_API const char *sw_dtype_name(sw_dtype dtype);

/* The size of an element in bits; 0 if there is no such type. */
SW_API size_t sw_dtype_bits(sw_dtype dtype);

#ifdef __cplusplus
}
#endif

#endif
