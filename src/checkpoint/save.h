/* Writing a list of objects, within a job. */
#ifndef SW_CHECKPOINT_SAVE_H
#define SW_CHECKPOINT_SAVE_H

#include "checkpoint/format.h"

/* What writing an item whole counts as progress. */
uint64_t sw_item_work(const sw_item *item);

/* Gives the save its buffers, and holds back its tables' writers until sw_save_end. */
sw_status sw_save_begin(sw_save *save, sw_table ***held);
void sw_save_end(sw_table **held);

#endif
