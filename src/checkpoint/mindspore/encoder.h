/* Records on their way into a new file. A record's lengths follow from its shapes, so its fields
 * are written ahead of contents that are not in memory. */
#ifndef SW_CHECKPOINT_MINDSPORE_ENCODER_H
#define SW_CHECKPOINT_MINDSPORE_ENCODER_H

#include "checkpoint/files/stream.h"
#include "checkpoint/format.h"
#include "checkpoint/mindspore/schema.h"

/* The file so far. */
typedef struct sw_ckpt_draft {
    const sw_save *save;
    sw_file *file;
    uint64_t bytes;
    uint32_t crc;
} sw_ckpt_draft;

/* Writes one stretch of a draft. A zeroed encoder is closed. */
typedef struct sw_ckpt_encoder {
    sw_output *output;
    uint32_t crc;
    sw_status failure; /* Of the write that made nanopb give up. */
} sw_ckpt_encoder;

sw_status sw_ckpt_encoder_open(const sw_ckpt_draft *draft, uint64_t offset, sw_buffer buffer,
                               sw_ckpt_encoder *encoder);
/* Adds the stretch, which starts where the draft ends, to the draft, and closes the encoder. Does
 * nothing to a closed one. */
sw_status sw_ckpt_encoder_finish(sw_ckpt_encoder *encoder, sw_ckpt_draft *draft);
/* Drops what was not finished. */
void sw_ckpt_encoder_close(sw_ckpt_encoder *encoder);

sw_status sw_ckpt_encode_bytes(sw_ckpt_encoder *encoder, const void *bytes, size_t size);

/* All of a tensor but its content, which comes last. */
typedef struct sw_ckpt_head {
    const char *type;
    size_t rank;
    uint64_t dims[SW_MAX_ARRAY_RANK];
    uint64_t content_bytes;
} sw_ckpt_head;

/* Writes a record up to its tensor's content. */
sw_status sw_ckpt_encode_dense(sw_ckpt_encoder *encoder, const char *name,
                               const sw_ckpt_head *tensor);

/* Writes a map parameter's record up to its first tensor. */
sw_status sw_ckpt_encode_map(sw_ckpt_encoder *encoder, const char *name,
                             const sw_ckpt_head tensors[SW_CKPT_PARTS]);
/* Writes one of those tensors up to its content. */
sw_status sw_ckpt_encode_part(sw_ckpt_encoder *encoder, const sw_ckpt_head *tensor);
/* What that writes, and the content. */
uint64_t sw_ckpt_part_bytes(const sw_ckpt_head *tensor);

#endif
