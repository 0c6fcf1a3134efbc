#include "checkpoint/mindspore/decoder.h"

#include <zlib.h>

#include "checkpoint/mindspore/schema.h"

void sw_ckpt_note_fault(const sw_ckpt_decoder *decoder, const char *fault) {
    sw_error_record(
        0,
        "'%s' is damaged, truncated or not a MindSpore checkpoint: %s, near byte %s" SW_CKPT_REMEDY,
        decoder->path, fault, sw_count_text(sw_ckpt_offset(decoder)).text);
}

static sw_status add_to_sum(void *user, const void *bytes, size_t size) {
    sw_ckpt_decoder *decoder = user;
    decoder->crc = (uint32_t)crc32_z(decoder->crc, bytes, size);
    return SW_OK;
}

sw_status sw_ckpt_decode_bytes(sw_ckpt_decoder *decoder, void *bytes, size_t size) {
    SW_TRY(sw_input_read(decoder->input, bytes, size));
    return decoder->summing ? add_to_sum(decoder, bytes, size) : SW_OK;
}

sw_status sw_ckpt_pass_to(sw_ckpt_decoder *decoder, uint64_t offset) {
    uint64_t size = offset - sw_ckpt_offset(decoder);
    if (decoder->summing)
        return sw_input_pour(decoder->input, size, (sw_sink){add_to_sum, decoder});
    return sw_input_skip(decoder->input, size);
}

static bool feed(pb_istream_t *stream, pb_byte_t *bytes, size_t size) {
    sw_ckpt_decoder *decoder = stream->state;
    decoder->failure = sw_ckpt_decode_bytes(decoder, bytes, size);
    return decoder->failure == SW_OK;
}

static pb_istream_t stream_until(sw_ckpt_decoder *decoder, uint64_t end) {
    return (pb_istream_t){
        .callback = feed, .state = decoder, .bytes_left = end - sw_ckpt_offset(decoder)};
}

static sw_status explain(const sw_ckpt_decoder *decoder, const pb_istream_t *stream) {
    if (decoder->failure != SW_OK)
        return decoder->failure;
    return sw_ckpt_malformed(decoder, stream->bytes_left == 0 ? "a field is cut short"
                                                              : "a field cannot be decoded");
}

sw_status sw_ckpt_decode_varint(sw_ckpt_decoder *decoder, uint64_t end, uint64_t *value) {
    pb_istream_t stream = stream_until(decoder, end);
    return pb_decode_varint(&stream, value) ? SW_OK : explain(decoder, &stream);
}

/* Leaves the length of a field's bytes unchecked. */
static sw_status decode_head(sw_ckpt_decoder *decoder, uint64_t end, sw_ckpt_field *field) {
    pb_istream_t stream = stream_until(decoder, end);
    bool at_end;
    *field = (sw_ckpt_field){0};
    if (!pb_decode_tag(&stream, &field->type, &field->number, &at_end))
        return explain(decoder, &stream);
    if (field->number == 0)
        return sw_ckpt_malformed(decoder, "a field has no number");
    bool has_value = field->type == PB_WT_VARINT || field->type == PB_WT_STRING;
    bool decoded =
        has_value ? pb_decode_varint(&stream, &field->value) : pb_skip_field(&stream, field->type);
    if (!decoded)
        return explain(decoder, &stream);
    field->end = sw_ckpt_offset(decoder) + (field->type == PB_WT_STRING ? field->value : 0);
    return SW_OK;
}

sw_status sw_ckpt_decode_field(sw_ckpt_decoder *decoder, uint64_t end, sw_ckpt_field *field) {
    SW_TRY(decode_head(decoder, end, field));
    if (field->type == PB_WT_STRING && field->value > end - sw_ckpt_offset(decoder))
        return sw_ckpt_malformed(decoder, "a field is longer than its record");
    return SW_OK;
}

sw_status sw_ckpt_decode_record(sw_ckpt_decoder *decoder, uint64_t *end) {
    sw_ckpt_field field;
    SW_TRY(decode_head(decoder, decoder->end, &field));
    if (field.number != SW_CKPT_FILE_RECORD || field.type != PB_WT_STRING)
        return sw_ckpt_malformed(decoder, "no record starts where one should");
    uint64_t left = decoder->end - sw_ckpt_offset(decoder);
    if (field.value > left)
        return sw_fail(SW_ERROR_CORRUPT,
                       "'%s' is truncated, or not a MindSpore checkpoint: the record at byte %s "
                       "takes %s bytes, and %s are left" SW_CKPT_REMEDY,
                       decoder->path, sw_count_text(sw_ckpt_offset(decoder)).text,
                       sw_count_text(field.value).text, sw_count_text(left).text);
    *end = field.end;
    return SW_OK;
}
