/* Writing a table's columns, from a walk through its keys. */
#include <inttypes.h>

#include "checkpoint/encoding/columns.h"

typedef struct outflow {
    const sw_item *item;
    sw_row_format format;
    sw_safetensors_entry *entries[SW_COLUMNS];
    sw_output *outputs[SW_COLUMNS];
} outflow;

/* A load skips the files of shards that cannot hold its keys. */
static sw_status check_owner(const sw_item *item, int64_t key) {
    uint32_t owner;
    SW_TRY(sw_shard_keys(&key, 1, item->shards, &owner));
    if (owner == item->shard)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT,
                   "shard %" PRIu32 " of %" PRIu32 " of '%.200s' has key %" PRId64
                   ", which belongs "
                   "to shard %" PRIu32 "; divide keys with sw_shard_keys, or save the table whole",
                   item->shard, item->shards, item->name, key, owner);
}

static inline sw_status put(const outflow *out, sw_column column, const void *bytes, size_t size) {
    return out->outputs[column] ? sw_output_write(out->outputs[column], bytes, size) : SW_OK;
}

static sw_status put_row(void *user, const sw_visit *visit) {
    const outflow *out = user;
    const sw_row_format *format = &out->format;
    if (out->item->shards > 1)
        SW_TRY(check_owner(out->item, visit->key));
    SW_TRY(put(out, SW_COLUMN_KEYS, &visit->key, sizeof visit->key));
    SW_TRY(put(out, SW_COLUMN_AGES, &visit->age, sizeof visit->age));
    SW_TRY(put(out, SW_COLUMN_VALUES, visit->row, format->value_bytes));
    return put(out, SW_COLUMN_STATE, (const char *)visit->row + format->state_offset,
               format->row_bytes - format->state_offset);
}

static sw_status put_count(void *user, const sw_visit *visit) {
    const outflow *out = user;
    if (out->item->shards > 1 && visit->count > 0)
        SW_TRY(check_owner(out->item, visit->key));
    SW_TRY(put(out, SW_COLUMN_COUNTED_KEYS, &visit->key, sizeof visit->key));
    SW_TRY(put(out, SW_COLUMN_COUNTED_AGES, &visit->age, sizeof visit->age));
    return put(out, SW_COLUMN_COUNTS, &visit->count, sizeof visit->count);
}

void sw_table_source_end(sw_table_source *source) {
    if (source->walk.table)
        sw_walk_end(&source->walk);
    source->walk.table = NULL;
}

static sw_status walk_on(sw_job *job, sw_table_source *source, bool rows, uint64_t left,
                         outflow *out) {
    static const sw_snapshot_part parts[2][2] = {
        {SW_SNAPSHOT_COUNTS, SW_SNAPSHOT_ROWS},
        {SW_SNAPSHOT_UNSAVED_COUNTS, SW_SNAPSHOT_UNSAVED_ROWS},
    };
    sw_walk *walk = &source->walk;
    if (!walk->table)
        sw_snapshot_begin(walk, source->item->table, parts[source->unsaved_only][rows]);
    if (walk->owed < left)
        return sw_fail(SW_ERROR_STATE, "a table changed while it was saved; report this fault");
    while (left > 0) {
        uint64_t owed = walk->owed;
        SW_TRY(sw_walk_step(walk, left, rows ? put_row : put_count, out));
        left -= owed - walk->owed;
        SW_TRY(sw_job_advance(job, rows ? (owed - walk->owed) * out->format.row_bytes : 0));
    }
    if (walk->owed == 0)
        sw_table_source_end(source);
    return SW_OK;
}

static sw_status pour(const sw_save *save, sw_table_source *source, bool rows, uint64_t count,
                      sw_safetensors *file, outflow *out) {
    sw_buffer shares[SW_COLUMNS];
    sw_columns_share((const sw_safetensors_entry *const *)out->entries, save->memory, shares);
    for (sw_column column = 0; column < SW_COLUMNS; column++)
        if (out->entries[column])
            SW_TRY(sw_output_open(file->queue, file->file, out->entries[column]->offset,
                                  shares[column], &out->outputs[column]));
    SW_TRY(walk_on(save->job, source, rows, count, out));
    for (sw_column column = 0; column < SW_COLUMNS; column++) {
        if (out->entries[column]) {
            out->entries[column]->checksum = sw_output_take_checksum(out->outputs[column]);
            SW_TRY(sw_output_flush(out->outputs[column]));
        }
    }
    return SW_OK;
}

static sw_status write_group(const sw_save *save, sw_table_source *source,
                             const sw_columns *columns, bool rows, sw_safetensors *file) {
    uint64_t count = rows ? columns->size.rows : columns->size.counts;
    if (count == 0)
        return SW_OK;
    outflow out = {.item = source->item, .format = columns->format};
    for (sw_column column = 0; column < SW_COLUMNS; column++) {
        const char *name = columns->tensors[column].name;
        if (name && sw_column_is_of_rows(column) == rows)
            out.entries[column] = file->entries + (sw_safetensors_find(file, name) - file->entries);
    }
    sw_status status = pour(save, source, rows, count, file, &out);
    for (sw_column column = 0; column < SW_COLUMNS; column++)
        sw_output_close(out.outputs[column]);
    return status;
}

sw_status sw_columns_write(const sw_save *save, sw_table_source *source, const sw_columns *columns,
                           sw_safetensors *file) {
    SW_TRY(write_group(save, source, columns, false, file));
    return write_group(save, source, columns, true, file);
}
