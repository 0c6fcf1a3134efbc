#include "checkpoint/mindspore/slices.h"

#include <string.h>

#include "base/dtype.h"
#include "checkpoint/encoding/description.h"
#include "checkpoint/mindspore/metadata.h"

static bool rows_are_alike(const sw_ckpt_tensor *a, const sw_ckpt_tensor *b) {
    return a->type == b->type && a->rank == b->rank &&
           memcmp(a->dims + 1, b->dims + 1, (a->rank - 1) * sizeof *a->dims) == 0;
}

static sw_status add_map_slice(const char *path, sw_ckpt_slices *slices,
                               const sw_ckpt_record *record) {
    uint64_t keys;
    uint64_t rows;
    SW_TRY(sw_ckpt_record_check_map(path, slices->name, record, &keys, &rows));
    if (rows != keys && rows != keys - record->erased)
        return sw_fail(SW_ERROR_CORRUPT,
                       "'%s': the map parameter '%.200s' has %s rows for %s keys, of which %s are "
                       "erased" SW_CKPT_REMEDY,
                       path, slices->name, sw_count_text(rows).text, sw_count_text(keys).text,
                       sw_count_text(record->erased).text);
    if (!slices->key_type) {
        slices->key_type = record->tensors[SW_CKPT_KEYS].type;
        slices->values = record->tensors[SW_CKPT_VALUES];
    }
    if (slices->key_type != record->tensors[SW_CKPT_KEYS].type ||
        !rows_are_alike(&slices->values, &record->tensors[SW_CKPT_VALUES]))
        return sw_fail(
            SW_ERROR_CORRUPT,
            "'%s': the slices of the map parameter '%.200s' differ in type or shape" SW_CKPT_REMEDY,
            path, slices->name);
    slices->rows += keys - record->erased;
    return SW_OK;
}

sw_status sw_ckpt_slices_add(const sw_checkpoint *checkpoint, sw_ckpt_slices *slices,
                             const sw_ckpt_record *record, uint64_t end) {
    if (!record->is_map)
        slices->bytes += record->tensors[0].bytes;
    else if (record->count == SW_CKPT_PARTS)
        SW_TRY(add_map_slice(checkpoint->path, slices, record));
    slices->last = *record;
    slices->where[1] = end;
    return SW_OK;
}

static sw_status list_table(sw_checkpoint *checkpoint, const sw_ckpt_slices *slices) {
    if (slices->last.count < SW_CKPT_PARTS)
        return sw_fail(SW_ERROR_CORRUPT,
                       "'%s' is truncated or damaged: the map parameter '%.200s' lacks its "
                       "statuses" SW_CKPT_REMEDY,
                       checkpoint->path, slices->name);
    const sw_ckpt_tensor *values = &slices->values;
    sw_dtype dtype = values->type->dtype == SW_FLOAT64 ? SW_FLOAT32 : values->type->dtype;
    sw_stored *table;
    SW_TRY(sw_objects_add(checkpoint, slices->name, SW_OBJECT_TABLE, dtype, values->rank - 1,
                          values->dims + 1, &table));
    table->rows_only = true;
    table->options.key_dtype = slices->key_type->dtype;
    table->info.rows = slices->rows;
    table->info.bytes = slices->rows * sw_description_format(table).row_bytes;
    table->most_keys = slices->rows;
    table->most_rows = slices->rows;
    memcpy(table->where, slices->where, sizeof table->where);
    return SW_OK;
}

/* NumPy, which encodes MindSpore's texts, gives the empty one a single zero character. */
static sw_status measure_text(const sw_checkpoint *checkpoint, const sw_ckpt_slices *slices,
                              sw_buffer buffer, uint64_t *bytes) {
    uint32_t only = 0;
    if (slices->bytes != sizeof only)
        return SW_OK;
    char *end = (char *)&only;
    SW_TRY(
        sw_ckpt_file_pour(checkpoint, slices->where, sizeof only, buffer, sw_copying_sink(&end)));
    if (only == 0)
        *bytes = 0;
    return SW_OK;
}

/* Turns a tensor's dims into the shape of an array of `bytes`. */
static void make_shape(sw_ckpt_tensor *tensor, uint64_t bytes) {
    if (tensor->type->unsized) {
        tensor->rank = 1;
        tensor->dims[0] = bytes / (sw_dtype_bits(tensor->type->dtype) / 8);
    } else if (tensor->rank == 1 && tensor->dims[0] == 0 && bytes > 0) {
        tensor->rank = 0;
    } else if (tensor->type->dtype == SW_INT4 && tensor->rank > 0) {
        /* MindSpore counts pairs along the last axis. */
        tensor->dims[tensor->rank - 1] *= 2;
    }
}

static sw_status list_array(sw_checkpoint *checkpoint, const sw_ckpt_slices *slices,
                            sw_buffer buffer) {
    sw_ckpt_tensor tensor = slices->last.tensors[0];
    sw_dtype dtype = tensor.type->dtype;
    uint64_t bytes = slices->bytes;
    if (dtype == SW_UTF32)
        SW_TRY(measure_text(checkpoint, slices, buffer, &bytes));
    make_shape(&tensor, bytes);
    uint64_t needed;
    if (!sw_dtype_array_bytes(dtype, tensor.rank, tensor.dims, &needed))
        return sw_fail(SW_ERROR_CORRUPT,
                       "'%s' is damaged: the shape of '%.200s' is too large" SW_CKPT_REMEDY,
                       checkpoint->path, slices->name);
    if (needed != bytes)
        return sw_fail(
            SW_ERROR_CORRUPT,
            "'%s' is %s: '%.200s' has %s bytes, and its shape and type take %s" SW_CKPT_REMEDY,
            checkpoint->path, bytes < needed ? "truncated or damaged" : "damaged", slices->name,
            sw_count_text(bytes).text, sw_count_text(needed).text);
    if (dtype == SW_UTF32 && strcmp(slices->name, SW_CKPT_METADATA_NAME) == 0)
        return sw_ckpt_metadata_read(checkpoint, slices->where, bytes, buffer);
    sw_stored *array;
    SW_TRY(sw_objects_add(checkpoint, slices->name, SW_OBJECT_ARRAY, dtype, tensor.rank,
                          tensor.dims, &array));
    memcpy(array->where, slices->where, sizeof array->where);
    return SW_OK;
}

sw_status sw_ckpt_slices_finish(sw_checkpoint *checkpoint, const sw_ckpt_slices *slices,
                                sw_buffer buffer) {
    return slices->last.is_map ? list_table(checkpoint, slices)
                               : list_array(checkpoint, slices, buffer);
}
