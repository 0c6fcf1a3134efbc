#include <errno.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "base/os_memory.h"
#include "checkpoint/files/safetensors_private.h"

static const char *const type_names[] = {
    [SW_FLOAT32] = "F32",
    [SW_FLOAT16] = "F16",
    [SW_BFLOAT16] = "BF16",
    [SW_INT32] = "I32",
    [SW_INT64] = "I64",
    [SW_FLOAT64] = "F64",
    [SW_INT16] = "I16",
    [SW_INT8] = "I8",
    [SW_UINT64] = "U64",
    [SW_UINT32] = "U32",
    [SW_UINT16] = "U16",
    [SW_UINT8] = "U8",
    [SW_BOOL] = "BOOL",
    [SW_COMPLEX64] = "C64",
    [SW_FLOAT8_E4M3FN] = "F8_E4M3",
    [SW_FLOAT8_E4M3FNUZ] = "F8_E4M3FNUZ",
    [SW_FLOAT8_E5M2] = "F8_E5M2",
    [SW_FLOAT8_E5M2FNUZ] = "F8_E5M2FNUZ",
    [SW_FLOAT8_E8M0FNU] = "F8_E8M0",
    [SW_FLOAT6_E2M3FN] = "F6_E2M3",
    [SW_FLOAT6_E3M2FN] = "F6_E3M2",
    [SW_FLOAT4_E2M1FN] = "F4",
};

const char *sw_safetensors_type_name(sw_dtype dtype) {
    return (size_t)dtype < SW_COUNT_OF(type_names) ? type_names[dtype] : NULL;
}

bool sw_safetensors_type_named(const char *name, sw_dtype *dtype) {
    for (size_t i = 0; i < SW_COUNT_OF(type_names); i++) {
        if (type_names[i] && strcmp(type_names[i], name) == 0) {
            *dtype = (sw_dtype)i;
            return true;
        }
    }
    return false;
}

bool sw_safetensors_takes(sw_dtype dtype, size_t rank, const uint64_t *shape) {
    uint64_t bytes;
    if (!sw_safetensors_type_name(dtype) || rank > SW_MAX_ARRAY_RANK ||
        !sw_dtype_array_bytes(dtype, rank, shape, &bytes))
        return false;
    uint64_t bits = sw_dtype_bits(dtype);
    for (size_t axis = 0; axis < rank; axis++)
        bits *= shape[axis];
    return bits % 8 == 0;
}

void sw_safetensors_lack_memory(const sw_safetensors *file) {
    sw_error_record(ENOMEM, "the system refused memory for the header of '%s'; free some",
                    file->path);
}

sw_status sw_safetensors_new(sw_queue *queue, const char *path, sw_safetensors **file) {
    size_t path_bytes = strlen(path) + 1;
    sw_safetensors *made = sw_os_allocate(sizeof *made + path_bytes);
    if (!made)
        return SW_ERROR_SYSTEM;
    made->queue = queue;
    made->path = memcpy(made + 1, path, path_bytes);
    *file = made;
    return SW_OK;
}

void sw_safetensors_close(sw_safetensors *file) {
    if (!file)
        return;
    sw_file_close(file->file);
    for (size_t i = 0; i < file->count; i++)
        sw_os_free((void *)file->entries[i].shape);
    sw_os_free(file->entries);
    sw_os_free(file->by_name);
    sw_os_free(file->header);
    json_decref(file->metadata);
    sw_os_free(file);
}

sw_status sw_safetensors_reserve(sw_safetensors *file, size_t count) {
    file->entries = sw_os_allocate(count * sizeof(sw_safetensors_entry));
    file->by_name = sw_os_allocate(count * sizeof(sw_safetensors_entry *));
    return file->entries && file->by_name ? SW_OK : SW_ERROR_SYSTEM;
}

/* The shape and the name share one block. */
sw_status sw_safetensors_add(sw_safetensors *file, sw_safetensors_entry entry) {
    size_t name_bytes = strlen(entry.name) + 1;
    uint64_t *shape = sw_os_allocate(entry.rank * sizeof *shape + name_bytes);
    if (!shape)
        return SW_ERROR_SYSTEM;
    for (size_t axis = 0; axis < entry.rank; axis++)
        shape[axis] = entry.shape[axis];
    entry.shape = shape;
    entry.name = memcpy(shape + entry.rank, entry.name, name_bytes);
    file->by_name[file->count] = &file->entries[file->count];
    file->entries[file->count++] = entry;
    return SW_OK;
}

static int compare_names(const void *a, const void *b) {
    return strcmp((*(const sw_safetensors_entry *const *)a)->name,
                  (*(const sw_safetensors_entry *const *)b)->name);
}

void sw_safetensors_index(sw_safetensors *file) {
    for (size_t i = 0; i < file->count; i++)
        file->by_name[i] = &file->entries[i];
    qsort(file->by_name, file->count, sizeof(sw_safetensors_entry *), compare_names);
}

const sw_safetensors_entry *sw_safetensors_find(const sw_safetensors *file, const char *name) {
    const sw_safetensors_entry *wanted = &(sw_safetensors_entry){.name = name};
    const sw_safetensors_entry *const *found =
        bsearch(&wanted, file->by_name, file->count, sizeof(sw_safetensors_entry *), compare_names);
    return found ? *found : NULL;
}

size_t sw_safetensors_count_digits(const sw_safetensors *file) {
    size_t digits = 0;
    for (size_t i = 0; i < file->count; i++)
        digits += file->entries[i].bytes > 0 ? SW_HEX_DIGITS : 0;
    return digits;
}

const char *sw_safetensors_find_non_text(json_t *metadata) {
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return key;
    }
    return NULL;
}

void sw_safetensors_drop_checksums(json_t *metadata) {
    json_object_del(metadata, SW_HEADER_CHECKSUM_KEY);
    json_object_del(metadata, SW_TENSOR_CHECKSUMS_KEY);
}
