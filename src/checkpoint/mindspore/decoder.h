/* Protobuf fields from a stretch of a file. A message is known by the offset at which it ends, so
 * lengths have 64 bits and contents can be passed over without being read. */
#ifndef SW_CHECKPOINT_MINDSPORE_DECODER_H
#define SW_CHECKPOINT_MINDSPORE_DECODER_H

#include <pb_decode.h>

#include "checkpoint/files/stream.h"

typedef struct sw_ckpt_decoder {
    const char *path;
    sw_input *input;
    uint64_t end;
    bool summing; /* Whether every byte is read, and added to `crc`. */
    uint32_t crc;
    sw_status failure; /* Of the read that made nanopb give up. */
} sw_ckpt_decoder;

typedef struct sw_ckpt_field {
    uint32_t number;
    pb_wire_type_t type;
    uint64_t value; /* A varint's; or the length of the bytes that come next. */
    uint64_t end;
} sw_ckpt_field;

static inline uint64_t sw_ckpt_offset(const sw_ckpt_decoder *decoder) {
    return sw_input_offset(decoder->input);
}

/* Reads the start of the file's next record, and gives its end. */
sw_status sw_ckpt_decode_record(sw_ckpt_decoder *decoder, uint64_t *end);

/* Each reads from a message that ends at `end`. A field's bytes are left to be read. */
sw_status sw_ckpt_decode_field(sw_ckpt_decoder *decoder, uint64_t end, sw_ckpt_field *field);
sw_status sw_ckpt_decode_varint(sw_ckpt_decoder *decoder, uint64_t end, uint64_t *value);

sw_status sw_ckpt_decode_bytes(sw_ckpt_decoder *decoder, void *bytes, size_t size);
sw_status sw_ckpt_pass_to(sw_ckpt_decoder *decoder, uint64_t offset);

/* Sets the message for a fault just before the decoder's offset. */
void sw_ckpt_note_fault(const sw_ckpt_decoder *decoder, const char *fault);
#define sw_ckpt_malformed(decoder, fault) (sw_ckpt_note_fault(decoder, fault), SW_ERROR_CORRUPT)

#endif
