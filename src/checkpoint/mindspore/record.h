/* One record of a file, without its contents. */
#ifndef SW_CHECKPOINT_MINDSPORE_RECORD_H
#define SW_CHECKPOINT_MINDSPORE_RECORD_H

#include "checkpoint/mindspore/decoder.h"
#include "checkpoint/mindspore/schema.h"

typedef struct sw_ckpt_tensor {
    const sw_ckpt_type *type;
    size_t rank;
    uint64_t dims[SW_MAX_ARRAY_RANK];
    uint64_t offset; /* Of the content, which lies within the file. */
    uint64_t bytes;
} sw_ckpt_tensor;

typedef struct sw_ckpt_record {
    bool is_map;
    bool sealed;
    /* 1 unless it is a map. MindSpore 2.0 writes a map's record three times, with one more tensor
     * each time. */
    size_t count;
    sw_ckpt_tensor tensors[SW_CKPT_PARTS];
    uint64_t erased; /* How many of a map's statuses say so. */
} sw_ckpt_record;

/* Reads the next record. `name` has room for SW_MOST_NAME_BYTES and a zero; if it is NULL, the name
 * is passed over, and so are a map's statuses. */
sw_status sw_ckpt_record_read(sw_ckpt_decoder *decoder, char *name, sw_ckpt_record *record);

/* Checks that a whole map's tensors agree with each other, and gives their first axes' lengths. */
sw_status sw_ckpt_record_check_map(const char *path, const char *name, const sw_ckpt_record *record,
                                   uint64_t *keys, uint64_t *rows);

#endif
