/* Joining adjacent records of one name into an object of the checkpoint. */
#ifndef SW_CHECKPOINT_MINDSPORE_SLICES_H
#define SW_CHECKPOINT_MINDSPORE_SLICES_H

#include "checkpoint/mindspore/file.h"

/* Starts zeroed but for `name` and `where[0]`. */
typedef struct sw_ckpt_slices {
    const char *name;
    uint64_t where[2];
    sw_ckpt_record last;
    uint64_t bytes; /* Of a tensor's contents. */
    /* A map's keys that are not erased, and the types and shape of its first whole record. */
    uint64_t rows;
    const sw_ckpt_type *key_type;
    sw_ckpt_tensor values;
} sw_ckpt_slices;

/* Adds a record that ends at `end`. */
sw_status sw_ckpt_slices_add(const sw_checkpoint *checkpoint, sw_ckpt_slices *slices,
                             const sw_ckpt_record *record, uint64_t end);

/* Checks that the object is whole, and lists it. `buffer` is to read a text with. */
sw_status sw_ckpt_slices_finish(sw_checkpoint *checkpoint, const sw_ckpt_slices *slices,
                                sw_buffer buffer);

#endif
