#include "checkpoint/mindspore/schema.h"

#include <string.h>

#include "kernels/optimizer.h"

static const sw_ckpt_type types[] = {
    {"Float32", SW_FLOAT32, .loadable = true},
    {"Float16", SW_FLOAT16, .loadable = true},
    {"BFloat16", SW_BFLOAT16, .loadable = true},
    {"Float64", SW_FLOAT64, .loadable = true},
    {"Int64", SW_INT64, .loadable = true},
    {"Int32", SW_INT32, .loadable = true},
    {"Int16", SW_INT16, .loadable = true},
    {"Int8", SW_INT8, .loadable = true},
    {"Int4", SW_INT4, .loadable = true},
    {"UInt64", SW_UINT64, .loadable = true},
    {"UInt32", SW_UINT32, .loadable = true},
    {"UInt16", SW_UINT16, .loadable = true},
    {"UInt8", SW_UINT8, .loadable = true},
    {"Bool", SW_BOOL, .loadable = true},
    {"str", SW_UTF32, .loadable = true, .unsized = true},
    {"Complex64", SW_COMPLEX64, .loadable = false},
    {"Complex128", SW_COMPLEX128, .loadable = false},
    {"Float8E4M3FN", SW_FLOAT8_E4M3FN, .loadable = false},
    {"Float8E5M2", SW_FLOAT8_E5M2, .loadable = false},
    /* The state of the random number generators, as bytes. */
    {"random_op", SW_UINT8, .loadable = false, .unsized = true},
};

const sw_ckpt_type *sw_ckpt_type_named(const char *name) {
    for (size_t i = 0; i < SW_COUNT_OF(types); i++)
        if (strcmp(types[i].name, name) == 0 || strcmp(sw_dtype_name(types[i].dtype), name) == 0)
            return &types[i];
    return NULL;
}

const sw_ckpt_type *sw_ckpt_type_of(sw_dtype dtype) {
    for (size_t i = 0; i < SW_COUNT_OF(types); i++)
        if (types[i].dtype == dtype && types[i].loadable)
            return &types[i];
    return NULL;
}

sw_ckpt_trailer sw_ckpt_trailer_make(uint32_t crc) {
    sw_ckpt_trailer trailer = {.marker = {'c', 'r', 'c', '_', 'n', 'u', 'm'}};
    for (size_t i = sizeof trailer.number; crc != 0; crc >>= 8)
        trailer.number[--i] = (unsigned char)crc;
    return trailer;
}

void sw_ckpt_widen(const sw_kernels *kernels, sw_dtype dtype, const void *values, size_t count,
                   float *out) {
    sw_row_format format = sw_row_format_make((uint32_t)count, dtype, SW_OPTIMIZER_NONE);
    kernels->gather(&format, &values, 1, false, out);
}
