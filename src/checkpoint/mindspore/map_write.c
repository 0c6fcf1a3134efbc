/* A slice's three tensors have known places, so one walk through the table fills them together. */
#include <stepwell/export.h>

#include "checkpoint/mindspore/map.h"

typedef struct map_writer {
    sw_ckpt_draft *draft;
    const sw_item *item;
    const sw_spec *spec;
    size_t key_bytes;
    sw_walk walk;
    sw_ckpt_encoder parts[SW_CKPT_PARTS];
    uint64_t written; /* Keys, in this slice. */
} map_writer;

static sw_status write_values(map_writer *writer, const char *row) {
    sw_ckpt_encoder *encoder = &writer->parts[SW_CKPT_VALUES];
    const sw_row_format *format = &writer->spec->format;
    if (format->dtype == SW_FLOAT32)
        return sw_ckpt_encode_bytes(encoder, row, format->value_bytes);
    float piece[SW_CKPT_PIECE];
    for (size_t at = 0; at < format->dim; at += SW_CKPT_PIECE) {
        size_t count = sw_min(format->dim - at, SW_CKPT_PIECE);
        sw_ckpt_widen(writer->item->table->context->kernels, format->dtype,
                      row + at * sizeof(uint16_t), count, piece);
        SW_TRY(sw_ckpt_encode_bytes(encoder, piece, count * sizeof *piece));
    }
    return SW_OK;
}

static sw_status write_entry(void *user, const sw_visit *visit) {
    map_writer *writer = user;
    int32_t status = visit->modified ? SW_ROW_MODIFIED : SW_ROW_UNCHANGED;
    /* An int32 key is the first bytes of its little-endian int64. */
    SW_TRY(sw_ckpt_encode_bytes(&writer->parts[SW_CKPT_KEYS], &visit->key, writer->key_bytes));
    SW_TRY(write_values(writer, visit->row));
    SW_TRY(sw_ckpt_encode_bytes(&writer->parts[SW_CKPT_STATUSES], &status, sizeof status));
    writer->written++;
    return SW_OK;
}

static void describe_slice(const map_writer *writer, uint64_t keys,
                           sw_ckpt_head heads[SW_CKPT_PARTS]) {
    const sw_table_options *options = &writer->spec->options;
    heads[SW_CKPT_KEYS] =
        (sw_ckpt_head){sw_dtype_name(options->key_dtype), 1, {keys}, keys * writer->key_bytes};
    heads[SW_CKPT_VALUES] = (sw_ckpt_head){"float32",
                                           1 + options->value_rank,
                                           {keys},
                                           keys * writer->spec->format.dim * sizeof(float)};
    for (size_t axis = 0; axis < options->value_rank; axis++)
        heads[SW_CKPT_VALUES].dims[1 + axis] = options->value_shape[axis];
    heads[SW_CKPT_STATUSES] = (sw_ckpt_head){"int32", 1, {keys}, keys * sizeof(int32_t)};
}

static sw_status begin_slice(map_writer *writer, uint64_t keys) {
    sw_ckpt_head heads[SW_CKPT_PARTS];
    describe_slice(writer, keys, heads);
    sw_buffer memory = writer->draft->save->memory;
    size_t share = sw_max(memory.bytes / 8, SW_CKPT_STREAM_BYTES);
    sw_buffer buffers[SW_CKPT_PARTS];
    buffers[SW_CKPT_KEYS] = sw_buffer_take(&memory, share);
    buffers[SW_CKPT_STATUSES] = sw_buffer_take(&memory, share);
    buffers[SW_CKPT_VALUES] = memory;

    uint64_t offset = writer->draft->bytes;
    for (size_t part = 0; part < SW_CKPT_PARTS; part++) {
        sw_ckpt_encoder *encoder = &writer->parts[part];
        SW_TRY(sw_ckpt_encoder_open(writer->draft, offset, buffers[part], encoder));
        if (part == 0)
            SW_TRY(sw_ckpt_encode_map(encoder, writer->item->name, heads));
        offset = sw_output_offset(encoder->output) + sw_ckpt_part_bytes(&heads[part]);
        SW_TRY(sw_ckpt_encode_part(encoder, &heads[part]));
    }
    return SW_OK;
}

static sw_status write_slice(map_writer *writer, uint64_t keys) {
    SW_TRY(begin_slice(writer, keys));
    writer->written = 0;
    while (writer->written < keys) {
        uint64_t before = writer->written;
        SW_TRY(sw_walk_step(&writer->walk, keys - before, write_entry, writer));
        SW_TRY(sw_job_advance(writer->draft->save->job,
                              (writer->written - before) * writer->spec->format.row_bytes));
    }
    for (size_t part = 0; part < SW_CKPT_PARTS; part++)
        SW_TRY(sw_ckpt_encoder_finish(&writer->parts[part], writer->draft));
    return SW_OK;
}

sw_status sw_ckpt_map_write(sw_ckpt_draft *draft, const sw_item *item) {
    const sw_spec *spec = &item->table->spec;
    map_writer writer = {.draft = draft,
                         .item = item,
                         .spec = spec,
                         .key_bytes = sw_dtype_bits(spec->options.key_dtype) / 8};
    /* No row is as large as a slice. */
    uint64_t slice_keys = SW_CKPT_SLICE_BYTES /
                          (writer.key_bytes + spec->format.dim * sizeof(float) + sizeof(int32_t));
    sw_snapshot_begin(&writer.walk, item->table, SW_SNAPSHOT_ROWS);
    uint64_t left = writer.walk.owed;
    sw_status status;
    /* An empty table has one slice too. */
    do {
        uint64_t keys = sw_min(left, slice_keys);
        status = write_slice(&writer, keys);
        left -= keys;
    } while (status == SW_OK && left > 0);
    sw_walk_end(&writer.walk);
    for (size_t part = 0; part < SW_CKPT_PARTS; part++)
        sw_ckpt_encoder_close(&writer.parts[part]);
    return status;
}
