/* An object's name, kind and settings as JSON, which folders and single files have in common. */
#ifndef SW_CHECKPOINT_ENCODING_DESCRIPTION_H
#define SW_CHECKPOINT_ENCODING_DESCRIPTION_H

#include "checkpoint/files/json.h"
#include "checkpoint/format.h"

enum {
    SW_FORMAT_VERSION = 1
};

/* Refuses a manifest's "version" unless this release reads it. */
sw_status sw_description_check_version(const json_t *root, const char *path);

/* NULL if memory is short. */
json_t *sw_description_make(const sw_item *item);

/* Adds the object to the checkpoint's list. A table's sizes and clock are left to the caller. */
sw_status sw_description_read(sw_checkpoint *checkpoint, const json_t *entry, sw_stored **added);

/* How a stored table's rows are laid out. */
sw_row_format sw_description_format(const sw_stored *table);

/* Refuses `count` listed objects that together have more data than their files' `bytes`. So naming
 * a tensor many times cannot make a small checkpoint a large one. */
sw_status sw_description_check_sizes(const sw_checkpoint *checkpoint, sw_stored *const *objects,
                                     size_t count, uint64_t bytes);

#endif
