#include "checkpoint/mindspore/encoder.h"

#include <pb_encode.h>
#include <string.h>
#include <zlib.h>

sw_status sw_ckpt_encoder_open(const sw_ckpt_draft *draft, uint64_t offset, sw_buffer buffer,
                               sw_ckpt_encoder *encoder) {
    *encoder = (sw_ckpt_encoder){0};
    return sw_output_open(draft->save->job->context->queue, draft->file, offset, buffer,
                          &encoder->output);
}

void sw_ckpt_encoder_close(sw_ckpt_encoder *encoder) {
    sw_output_close(encoder->output);
    encoder->output = NULL;
}

sw_status sw_ckpt_encoder_finish(sw_ckpt_encoder *encoder, sw_ckpt_draft *draft) {
    if (!encoder->output)
        return SW_OK;
    uint64_t end = sw_output_offset(encoder->output);
    SW_TRY(sw_output_flush(encoder->output));
    sw_ckpt_encoder_close(encoder);
    draft->crc = (uint32_t)crc32_combine(draft->crc, encoder->crc, (z_off_t)(end - draft->bytes));
    draft->bytes = end;
    return SW_OK;
}

sw_status sw_ckpt_encode_bytes(sw_ckpt_encoder *encoder, const void *bytes, size_t size) {
    /* Given a NULL pointer, zlib would start the sum afresh. */
    if (size == 0)
        return SW_OK;
    encoder->crc = (uint32_t)crc32_z(encoder->crc, bytes, size);
    return sw_output_write(encoder->output, bytes, size);
}

static bool drain(pb_ostream_t *stream, const pb_byte_t *bytes, size_t size) {
    sw_ckpt_encoder *encoder = stream->state;
    encoder->failure = sw_ckpt_encode_bytes(encoder, bytes, size);
    return encoder->failure == SW_OK;
}

/* Fails only where the encoder does. */
static pb_ostream_t stream_into(sw_ckpt_encoder *encoder) {
    return (pb_ostream_t){.callback = drain, .state = encoder, .max_size = SIZE_MAX};
}

static bool put_varint(pb_ostream_t *stream, uint32_t field, uint64_t value) {
    return pb_encode_tag(stream, PB_WT_VARINT, field) && pb_encode_varint(stream, value);
}

static bool put_length(pb_ostream_t *stream, uint32_t field, uint64_t bytes) {
    return pb_encode_tag(stream, PB_WT_STRING, field) && pb_encode_varint(stream, bytes);
}

static bool put_text(pb_ostream_t *stream, uint32_t field, const char *text) {
    return pb_encode_tag(stream, PB_WT_STRING, field) &&
           pb_encode_string(stream, (const pb_byte_t *)text, strlen(text));
}

static bool put_tensor_fields(pb_ostream_t *stream, const sw_ckpt_head *tensor) {
    for (size_t axis = 0; axis < tensor->rank; axis++)
        if (!put_varint(stream, SW_CKPT_TENSOR_DIMS, tensor->dims[axis]))
            return false;
    return put_text(stream, SW_CKPT_TENSOR_TYPE, tensor->type) &&
           put_length(stream, SW_CKPT_TENSOR_CONTENT, tensor->content_bytes);
}

static uint64_t tensor_bytes(const sw_ckpt_head *tensor) {
    pb_ostream_t sizing = PB_OSTREAM_SIZING;
    put_tensor_fields(&sizing, tensor);
    return sizing.bytes_written + tensor->content_bytes;
}

static bool put_record_fields(pb_ostream_t *stream, const char *name, uint32_t body,
                              uint64_t body_bytes) {
    return put_text(stream, SW_CKPT_RECORD_NAME, name) &&
           put_varint(stream, SW_CKPT_RECORD_SEALED, 1) && put_length(stream, body, body_bytes);
}

static bool put_record(pb_ostream_t *stream, const char *name, uint32_t body, uint64_t body_bytes) {
    pb_ostream_t sizing = PB_OSTREAM_SIZING;
    put_record_fields(&sizing, name, body, body_bytes);
    return put_length(stream, SW_CKPT_FILE_RECORD, sizing.bytes_written + body_bytes) &&
           put_record_fields(stream, name, body, body_bytes);
}

sw_status sw_ckpt_encode_dense(sw_ckpt_encoder *encoder, const char *name,
                               const sw_ckpt_head *tensor) {
    pb_ostream_t stream = stream_into(encoder);
    bool written = put_record(&stream, name, SW_CKPT_RECORD_TENSOR, tensor_bytes(tensor)) &&
                   put_tensor_fields(&stream, tensor);
    return written ? SW_OK : encoder->failure;
}

uint64_t sw_ckpt_part_bytes(const sw_ckpt_head *tensor) {
    uint64_t bytes = tensor_bytes(tensor);
    pb_ostream_t sizing = PB_OSTREAM_SIZING;
    put_length(&sizing, SW_CKPT_MAP_TENSOR, bytes);
    return sizing.bytes_written + bytes;
}

sw_status sw_ckpt_encode_map(sw_ckpt_encoder *encoder, const char *name,
                             const sw_ckpt_head tensors[SW_CKPT_PARTS]) {
    uint64_t bytes = 0;
    for (size_t part = 0; part < SW_CKPT_PARTS; part++)
        bytes += sw_ckpt_part_bytes(&tensors[part]);
    pb_ostream_t stream = stream_into(encoder);
    return put_record(&stream, name, SW_CKPT_RECORD_MAP, bytes) ? SW_OK : encoder->failure;
}

sw_status sw_ckpt_encode_part(sw_ckpt_encoder *encoder, const sw_ckpt_head *tensor) {
    pb_ostream_t stream = stream_into(encoder);
    bool written = put_length(&stream, SW_CKPT_MAP_TENSOR, tensor_bytes(tensor)) &&
                   put_tensor_fields(&stream, tensor);
    return written ? SW_OK : encoder->failure;
}
