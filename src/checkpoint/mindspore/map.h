/* Tables as map parameters. */
#ifndef SW_CHECKPOINT_MINDSPORE_MAP_H
#define SW_CHECKPOINT_MINDSPORE_MAP_H

#include "checkpoint/format.h"
#include "checkpoint/mindspore/encoder.h"

sw_status sw_ckpt_map_read(const sw_checkpoint *checkpoint, const sw_stored *table,
                           sw_loading *loading);

/* Appends the item's table to the draft, with all of the save's `memory`. */
sw_status sw_ckpt_map_write(sw_ckpt_draft *draft, const sw_item *item);

#endif
