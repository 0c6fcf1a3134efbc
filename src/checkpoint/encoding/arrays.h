/* Dense arrays as tensors of a safetensors file. */
#ifndef SW_CHECKPOINT_ENCODING_ARRAYS_H
#define SW_CHECKPOINT_ENCODING_ARRAYS_H

#include "checkpoint/files/safetensors.h"
#include "checkpoint/format.h"

/* The tensor `name` for an array: the array as it is, or its bytes if safetensors lacks its type.
 * The result points into the arguments. */
sw_safetensors_entry sw_array_tensor(const char *name, sw_dtype dtype, size_t rank,
                                     const uint64_t *shape, const uint64_t *bytes);

/* A tensor to be written, and the array that fills it, if one does. */
typedef struct sw_planned_tensor {
    sw_safetensors_entry entry;
    const sw_item *array;
} sw_planned_tensor;

/* Makes a file of these tensors, wider types first so that each is aligned, and fills the arrays'.
 * The caller closes `*file` if it is set, and after a failure removes it. */
sw_status sw_arrays_write(const sw_save *save, const char *path, const sw_planned_tensor *tensors,
                          size_t count, const json_t *metadata, sw_safetensors **file);

#endif
