/* A checkpoint's metadata, which a .ckpt file holds as a text under a reserved name. */
#ifndef SW_CHECKPOINT_MINDSPORE_METADATA_H
#define SW_CHECKPOINT_MINDSPORE_METADATA_H

#include "checkpoint/format.h"

/* Makes the `bytes` of UTF-32 in the records at `where` the checkpoint's metadata. */
sw_status sw_ckpt_metadata_read(sw_checkpoint *checkpoint, const uint64_t where[2], uint64_t bytes,
                                sw_buffer buffer);

/* Gives the bytes that UTF-8 metadata takes in UTF-32, or refuses it as too long. */
sw_status sw_ckpt_metadata_measure(const sw_save *save, uint64_t *bytes);

/* Gives those bytes to `sink`. */
sw_status sw_ckpt_metadata_pour(const sw_save *save, sw_sink sink);

#endif
