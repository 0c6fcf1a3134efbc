/* Reading a table's columns, in chunks of keys, into a loading. */
#include <inttypes.h>
#include <string.h>

#include "checkpoint/encoding/columns.h"
#include "table/write/restore.h"

typedef struct inflow {
    const sw_safetensors *file;
    sw_row_format format; /* The file's. */
    sw_dtype key_dtype;
    sw_provenance provenance;
    sw_loading *loading;
    const sw_safetensors_entry *entries[SW_COLUMNS];
    sw_input *inputs[SW_COLUMNS];

    /* The present chunk. Its keys and ages are those of the loading's shard. */
    size_t kept;
    size_t rows_passed;
    uint16_t positions[SW_CHUNK];
    int64_t keys[SW_CHUNK];
    uint32_t ages[SW_CHUNK];
} inflow;

sw_status sw_safetensors_expect(const sw_safetensors *file, const sw_safetensors_entry *wanted,
                                const sw_safetensors_entry **found) {
    const sw_safetensors_entry *entry = *found = sw_safetensors_find(file, wanted->name);
    bool alike = entry && entry->dtype == wanted->dtype && entry->rank == wanted->rank;
    for (size_t axis = 0; alike && axis < entry->rank; axis++)
        alike = entry->shape[axis] == wanted->shape[axis];
    if (alike)
        return SW_OK;
    return sw_fail(SW_ERROR_CORRUPT,
                   "'%s' lacks the tensor '%.200s' as the checkpoint describes it; restore the "
                   "checkpoint from a copy",
                   file->path, wanted->name);
}

/* A key is used before its column's checksum is known. */
static sw_status check_keys(const inflow *in, size_t count) {
    for (size_t i = 0; in->key_dtype == SW_INT32 && i < count; i++)
        if (in->keys[i] < INT32_MIN || in->keys[i] > INT32_MAX)
            return sw_fail(SW_ERROR_CORRUPT,
                           "'%s' is damaged: key %" PRId64 " does not fit the table's int32; "
                           "restore it from a copy",
                           in->file->path, in->keys[i]);
    return SW_OK;
}

static sw_status refuse_stray(const inflow *in, int64_t key) {
    return sw_fail(SW_ERROR_CORRUPT,
                   "'%s' is damaged: key %" PRId64
                   " belongs to another shard; restore it from a copy",
                   in->file->path, key);
}

/* A load in shards would pass over a row that is in another shard's file, and so lose it. */
static sw_status check_owners(const inflow *in, size_t count) {
    uint32_t owners[SW_CHUNK];
    SW_TRY(sw_shard_keys(in->keys, count, in->provenance.shards, owners));
    for (size_t i = 0; i < count; i++)
        if (owners[i] != in->provenance.shard)
            return refuse_stray(in, in->keys[i]);
    return SW_OK;
}

static sw_status read_chunk(inflow *in, sw_column keys, sw_column ages, size_t count) {
    SW_TRY(sw_input_read(in->inputs[keys], in->keys, count * sizeof(int64_t)));
    SW_TRY(check_keys(in, count));
    if (keys == SW_COLUMN_KEYS && in->provenance.shards > 1)
        SW_TRY(check_owners(in, count));
    in->kept = sw_loading_select(in->loading, in->keys, count, in->positions);
    if (!in->inputs[ages])
        return SW_OK;
    SW_TRY(sw_input_read(in->inputs[ages], in->ages, count * sizeof(uint32_t)));
    for (size_t i = 0; i < in->kept; i++)
        in->ages[i] = in->ages[in->positions[i]] + (uint32_t)in->provenance.ticks_since;
    return SW_OK;
}

/* Rows of other shards still count towards the checksums. */
static sw_status pass_rows(inflow *in, size_t position) {
    const sw_row_format *format = &in->format;
    uint64_t count = position - in->rows_passed;
    in->rows_passed = position;
    SW_TRY(sw_input_pour(in->inputs[SW_COLUMN_VALUES], count * format->value_bytes, sw_nowhere));
    if (!in->inputs[SW_COLUMN_STATE])
        return SW_OK;
    return sw_input_pour(in->inputs[SW_COLUMN_STATE],
                         count * (format->row_bytes - format->state_offset), sw_nowhere);
}

static sw_status fill_row(void *user, size_t number, char *row) {
    inflow *in = user;
    const sw_table *table = in->loading->table;
    const sw_row_format *format = &table->spec.format;
    sw_input *state = in->inputs[SW_COLUMN_STATE];
    if (in->positions[number] != in->rows_passed)
        SW_TRY(pass_rows(in, in->positions[number]));
    in->rows_passed++;
    SW_TRY(sw_input_read(in->inputs[SW_COLUMN_VALUES], row, format->value_bytes));
    size_t fresh_end = state ? format->state_offset : format->row_bytes;
    if (fresh_end > format->value_bytes)
        memcpy(row + format->value_bytes, table->first_row + format->value_bytes,
               fresh_end - format->value_bytes);
    return state ? sw_input_read(state, row + fresh_end, format->row_bytes - fresh_end) : SW_OK;
}

static sw_status take_rows(inflow *in, size_t count) {
    sw_loading *loading = in->loading;
    SW_TRY(read_chunk(in, SW_COLUMN_KEYS, SW_COLUMN_AGES, count));
    in->rows_passed = 0;
    if (loading->table)
        SW_TRY(sw_restore_rows(loading->table, in->keys, in->ages, in->kept, fill_row, in));
    SW_TRY(pass_rows(in, count));
    loading->rows_met += in->kept;
    return sw_job_advance(loading->job, count * in->format.row_bytes);
}

/* A shard may have held and erased a key that is another's, and that must not erase the other's. */
static sw_status take_counts(inflow *in, size_t count) {
    uint32_t counts[SW_CHUNK];
    uint32_t owners[SW_CHUNK];
    SW_TRY(read_chunk(in, SW_COLUMN_COUNTED_KEYS, SW_COLUMN_COUNTED_AGES, count));
    SW_TRY(sw_input_read(in->inputs[SW_COLUMN_COUNTS], counts, count * sizeof(uint32_t)));
    SW_TRY(sw_shard_keys(in->keys, in->kept, in->provenance.shards, owners));
    size_t own = 0;
    for (size_t i = 0; i < in->kept; i++) {
        if (owners[i] != in->provenance.shard && counts[in->positions[i]] != 0)
            return refuse_stray(in, in->keys[i]);
        in->keys[own] = in->keys[i];
        in->ages[own] = in->ages[i];
        counts[own] = counts[in->positions[i]];
        own += owners[i] == in->provenance.shard;
    }
    in->loading->counts_met += own;
    sw_table *table = in->loading->table;
    return table ? sw_restore_counts(table, in->keys, in->ages, own, counts) : SW_OK;
}

static sw_status drain(inflow *in, bool rows, uint64_t count) {
    const sw_safetensors *file = in->file;
    sw_buffer shares[SW_COLUMNS];
    sw_columns_share(in->entries, in->loading->job->memory, shares);
    for (sw_column column = 0; column < SW_COLUMNS; column++)
        if (in->entries[column])
            SW_TRY(sw_input_open(file->queue, file->file, in->entries[column]->offset,
                                 in->entries[column]->bytes, shares[column], &in->inputs[column]));
    /* Each chunk holds the context's lock, so wide rows make short ones. */
    size_t chunk = rows ? sw_clamp(2 * SW_MIB / in->format.row_bytes, 1, SW_CHUNK) : SW_CHUNK;
    for (uint64_t done = 0; done < count; done += chunk)
        SW_TRY((rows ? take_rows : take_counts)(in, sw_min(count - done, chunk)));
    for (sw_column column = 0; column < SW_COLUMNS; column++)
        if (in->entries[column])
            SW_TRY(sw_safetensors_check(file, in->entries[column], in->inputs[column]));
    return SW_OK;
}

static sw_status read_group(const sw_safetensors *file, const sw_columns *columns, bool rows,
                            sw_provenance provenance, sw_loading *loading) {
    inflow in = {.file = file,
                 .format = columns->format,
                 .key_dtype = columns->key_dtype,
                 .provenance = provenance,
                 .loading = loading};
    for (sw_column column = 0; column < SW_COLUMNS; column++)
        if (columns->tensors[column].name && sw_column_is_of_rows(column) == rows &&
            (column != SW_COLUMN_STATE || loading->with_state))
            SW_TRY(sw_safetensors_expect(file, &columns->tensors[column], &in.entries[column]));
    sw_status status = drain(&in, rows, rows ? columns->size.rows : columns->size.counts);
    for (sw_column column = 0; column < SW_COLUMNS; column++)
        sw_input_close(in.inputs[column]);
    return status;
}

sw_status sw_columns_read(const sw_safetensors *file, const sw_columns *columns,
                          sw_provenance provenance, sw_loading *loading) {
    SW_TRY(read_group(file, columns, false, provenance, loading));
    return read_group(file, columns, true, provenance, loading);
}
