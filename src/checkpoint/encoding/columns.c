#include "checkpoint/encoding/columns.h"

#include <string.h>

#include "base/os_memory.h"

#define LONGEST_NAME "counted_keys"

static const struct {
    const char *name;
    sw_dtype dtype;
    bool of_rows;
} kinds[SW_COLUMNS] = {
    [SW_COLUMN_KEYS] = {"keys", SW_INT64, true},
    [SW_COLUMN_COUNTED_KEYS] = {LONGEST_NAME, SW_INT64, false},
    [SW_COLUMN_COUNTS] = {"counts", SW_UINT32, false},
    [SW_COLUMN_COUNTED_AGES] = {"counted_ages", SW_UINT32, false},
    [SW_COLUMN_AGES] = {"ages", SW_UINT32, true},
    [SW_COLUMN_STATE] = {"state", SW_FLOAT32, true},
    [SW_COLUMN_VALUES] = {"values", SW_FLOAT32, true},
};

bool sw_column_is_of_rows(sw_column column) {
    return kinds[column].of_rows;
}

static void shape_row_columns(sw_columns *columns, const sw_table_options *options) {
    const sw_row_format *format = &columns->format;
    columns->tensors[SW_COLUMN_VALUES].dtype = format->dtype;
    columns->tensors[SW_COLUMN_VALUES].rank += options->value_rank;
    for (size_t axis = 0; axis < options->value_rank; axis++)
        columns->shapes[SW_COLUMN_VALUES][1 + axis] = options->value_shape[axis];
    columns->tensors[SW_COLUMN_STATE].rank = 2;
    columns->shapes[SW_COLUMN_STATE][1] =
        (format->row_bytes - format->state_offset) / sizeof(float);
    if (format->row_bytes == format->state_offset)
        columns->tensors[SW_COLUMN_STATE].name = NULL;
}

sw_status sw_columns_create(const sw_table_options *options, const sw_row_format *format,
                            const char *prefix, sw_snapshot_size size, sw_columns **columns) {
    size_t name_bytes = strlen(prefix) + sizeof LONGEST_NAME;
    sw_columns *made = sw_os_allocate(sizeof *made + SW_COLUMNS * name_bytes);
    if (!made)
        return SW_ERROR_SYSTEM;
    made->size = size;
    made->format = *format;
    made->key_dtype = options->key_dtype;
    for (sw_column column = 0; column < SW_COLUMNS; column++) {
        char *name = made->names + column * name_bytes;
        stpcpy(stpcpy(name, prefix), kinds[column].name);
        made->shapes[column][0] = kinds[column].of_rows ? size.rows : size.counts;
        made->tensors[column] = (sw_safetensors_entry){
            .name = made->shapes[column][0] > 0 ? name : NULL,
            .dtype = kinds[column].dtype,
            .rank = 1,
            .shape = made->shapes[column],
        };
    }
    shape_row_columns(made, options);
    if (options->evict_filter_value == 0)
        made->tensors[SW_COLUMN_AGES].name = made->tensors[SW_COLUMN_COUNTED_AGES].name = NULL;
    *columns = made;
    return SW_OK;
}

void sw_columns_share(const sw_safetensors_entry *const entries[SW_COLUMNS], sw_buffer memory,
                      sw_buffer shares[SW_COLUMNS]) {
    const size_t least = (size_t)2 * SW_FILE_MAX_ALIGNMENT;
    size_t spare = memory.bytes;
    double total = 0;
    for (sw_column column = 0; column < SW_COLUMNS; column++) {
        spare -= entries[column] ? least : 0;
        total += entries[column] ? (double)entries[column]->bytes : 0;
    }
    for (sw_column column = 0; column < SW_COLUMNS; column++)
        if (entries[column])
            shares[column] = sw_buffer_take(
                &memory, least + (size_t)((double)entries[column]->bytes / total * (double)spare));
}
