/* A slice's keys, values and statuses are read side by side, a batch at a time. */
#include <stepwell/export.h>

#include "base/float_mode.h"
#include "base/os_memory.h"
#include "checkpoint/encoding/description.h"
#include "checkpoint/mindspore/file.h"
#include "checkpoint/mindspore/map.h"

enum {
    MOST_BATCH = 4096
};

/* One stream for the records' fields, and one for each tensor. */
#define LEAST_STREAMS_BYTES ((1 + SW_CKPT_PARTS) * SW_CKPT_STREAM_BYTES)

typedef enum pass {
    IN_ORDER, /* Every key has a row. */
    /* Erased keys have no row, and one that is listed both ways is stored: so erasures go first. */
    ERASURES,
    ROWS,
} pass;

typedef struct map_reader {
    const sw_checkpoint *checkpoint;
    const sw_stored *table;
    sw_loading *loading;
    sw_row_format format;
    size_t capacity; /* Of a batch. */
    float *rows;
    sw_buffer buffers[SW_CKPT_PARTS];
    sw_input *inputs[SW_CKPT_PARTS];
    sw_dtype value_dtype; /* In the file. */
    int64_t keys[MOST_BATCH];
    int32_t statuses[MOST_BATCH];
} map_reader;

static sw_status read_keys(map_reader *reader, size_t count) {
    sw_input *input = reader->inputs[SW_CKPT_KEYS];
    if (reader->table->options.key_dtype == SW_INT64) {
        SW_TRY(sw_input_read(input, reader->keys, count * sizeof(int64_t)));
    } else {
        /* They pass through the statuses' array, which is filled next. */
        SW_TRY(sw_input_read(input, reader->statuses, count * sizeof(int32_t)));
        for (size_t i = 0; i < count; i++)
            reader->keys[i] = reader->statuses[i];
    }
    return sw_input_read(reader->inputs[SW_CKPT_STATUSES], reader->statuses,
                         count * sizeof(int32_t));
}

static void narrow(const double *values, size_t count, float *out) {
    sw_float_mode mode = sw_float_mode_reset();
    for (size_t i = 0; i < count; i++)
        out[i] = (float)values[i];
    sw_float_mode_restore(mode);
}

static sw_status read_rows(map_reader *reader, size_t rows) {
    sw_input *input = reader->inputs[SW_CKPT_VALUES];
    sw_dtype dtype = reader->value_dtype;
    size_t total = rows * reader->format.dim;
    if (dtype == SW_FLOAT32)
        return sw_input_read(input, reader->rows, total * sizeof(float));
    double piece[SW_CKPT_PIECE];
    for (size_t at = 0; at < total; at += SW_CKPT_PIECE) {
        size_t count = sw_min(total - at, SW_CKPT_PIECE);
        SW_TRY(sw_input_read(input, piece, count * sw_dtype_bits(dtype) / 8));
        if (dtype == SW_FLOAT64)
            narrow(piece, count, reader->rows + at);
        else
            sw_ckpt_widen(reader->checkpoint->context->kernels, dtype, piece, count,
                          reader->rows + at);
    }
    return SW_OK;
}

static sw_status store(map_reader *reader, size_t first, size_t count) {
    SW_TRY(sw_loading_import(reader->loading, reader->keys + first, count,
                             reader->rows + first * reader->format.dim));
    return sw_job_advance(reader->loading->job, count * reader->format.row_bytes);
}

/* Takes the batch run by run, so that of a repeated key's entries the last wins. */
static sw_status apply_in_order(map_reader *reader, size_t count) {
    SW_TRY(read_rows(reader, count));
    for (size_t first = 0, end = 0; first < count; first = end) {
        bool erased = reader->statuses[first] == SW_ROW_ERASED;
        while (end < count && (reader->statuses[end] == SW_ROW_ERASED) == erased)
            end++;
        if (erased)
            SW_TRY(sw_loading_import(reader->loading, reader->keys + first, end - first, NULL));
        else
            SW_TRY(store(reader, first, end - first));
    }
    return SW_OK;
}

static sw_status apply_one_kind(map_reader *reader, size_t count, bool erased) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if ((reader->statuses[i] == SW_ROW_ERASED) == erased)
            reader->keys[kept++] = reader->keys[i];
    if (kept == 0)
        return SW_OK;
    if (erased)
        return sw_loading_import(reader->loading, reader->keys, kept, NULL);
    SW_TRY(read_rows(reader, kept));
    return store(reader, 0, kept);
}

static sw_status apply_batches(map_reader *reader, const sw_ckpt_record *record, pass kind) {
    for (size_t part = 0; part < SW_CKPT_PARTS; part++) {
        const sw_ckpt_tensor *tensor = &record->tensors[part];
        if (part != SW_CKPT_VALUES || kind != ERASURES)
            SW_TRY(sw_ckpt_file_stream(reader->checkpoint, tensor->offset, tensor->bytes,
                                       reader->buffers[part], &reader->inputs[part]));
    }
    for (uint64_t left = record->tensors[SW_CKPT_KEYS].dims[0], count; left > 0; left -= count) {
        count = sw_min(left, reader->capacity);
        SW_TRY(read_keys(reader, count));
        SW_TRY(kind == IN_ORDER ? apply_in_order(reader, count)
                                : apply_one_kind(reader, count, kind == ERASURES));
    }
    return SW_OK;
}

static sw_status run_pass(map_reader *reader, const sw_ckpt_record *record, pass kind) {
    sw_status status = apply_batches(reader, record, kind);
    for (size_t part = 0; part < SW_CKPT_PARTS; part++) {
        sw_input_close(reader->inputs[part]);
        reader->inputs[part] = NULL;
    }
    return status;
}

static sw_status read_slice(void *user, const sw_ckpt_record *record) {
    map_reader *reader = user;
    if (!record->is_map)
        return sw_ckpt_file_changed(reader->checkpoint);
    if (record->count < SW_CKPT_PARTS)
        return SW_OK;
    uint64_t keys;
    uint64_t rows;
    SW_TRY(sw_ckpt_record_check_map(reader->checkpoint->path, reader->table->info.name, record,
                                    &keys, &rows));
    reader->value_dtype = record->tensors[SW_CKPT_VALUES].type->dtype;
    if (rows == keys)
        return run_pass(reader, record, IN_ORDER);
    SW_TRY(run_pass(reader, record, ERASURES));
    return run_pass(reader, record, ROWS);
}

static sw_status refuse_wide_row(const map_reader *reader, size_t needed) {
    sw_budgets budgets = reader->checkpoint->context->budgets;
    while (sw_layout_make(&budgets).stream_bytes < needed && budgets.host < 64 * SW_GIB)
        budgets.host = sw_round_up(budgets.host + budgets.host / 64, SW_MIB);
    const char *path = reader->checkpoint->path;
    const char *name = reader->table->info.name;
    sw_text row = sw_size_text(reader->format.dim * sizeof(float));
    size_t most = sw_layout_make(&budgets).stream_bytes;
    if (most < needed)
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "'%s': a row of '%.200s' takes %s as float32, and a MindSpore file's rows "
                       "must be under %s",
                       path, name, row.text, sw_size_text(most).text);
    return sw_fail(SW_ERROR_BUDGET,
                   "'%s': a row of '%.200s' takes %s as float32, too much to read under this host "
                   "budget; set offload_cpu_size to at least %s",
                   path, name, row.text, sw_size_text(budgets.host).text);
}

static sw_status read_slices(map_reader *reader) {
    sw_buffer memory = reader->loading->job->memory;
    size_t row_bytes = reader->format.dim * sizeof(float);
    size_t least_batch = sw_round_up(row_bytes, SW_FILE_MAX_ALIGNMENT);
    if (memory.bytes < least_batch + LEAST_STREAMS_BYTES)
        return refuse_wide_row(reader, least_batch + LEAST_STREAMS_BYTES);
    sw_buffer batch = sw_buffer_take(
        &memory, sw_max(least_batch, sw_min(memory.bytes / 4, MOST_BATCH * row_bytes)));
    reader->rows = (float *)batch.base;
    reader->capacity = sw_min(batch.bytes / row_bytes, MOST_BATCH);

    sw_buffer fields = sw_buffer_take(&memory, SW_CKPT_STREAM_BYTES);
    size_t share = sw_max(memory.bytes / 8, SW_CKPT_STREAM_BYTES);
    reader->buffers[SW_CKPT_KEYS] = sw_buffer_take(&memory, share);
    reader->buffers[SW_CKPT_STATUSES] = sw_buffer_take(&memory, share);
    reader->buffers[SW_CKPT_VALUES] = memory;
    return sw_ckpt_file_each_record(reader->checkpoint, reader->table->where, fields, read_slice,
                                    reader);
}

sw_status sw_ckpt_map_read(const sw_checkpoint *checkpoint, const sw_stored *table,
                           sw_loading *loading) {
    map_reader *reader = sw_os_allocate(sizeof *reader);
    if (!reader)
        return SW_ERROR_SYSTEM;
    reader->checkpoint = checkpoint;
    reader->table = table;
    reader->loading = loading;
    reader->format = sw_description_format(table);
    sw_status status = read_slices(reader);
    sw_os_free(reader);
    return status;
}
