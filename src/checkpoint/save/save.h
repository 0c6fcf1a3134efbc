/* Writing a list of objects, within a job. */
#ifndef SW_CHECKPOINT_SAVE_SAVE_H
#define SW_CHECKPOINT_SAVE_SAVE_H

#include "checkpoint/format.h"

/* What writing an item whole counts as progress. */
uint64_t sw_item_work(const sw_item *item);

/* Gives the save its buffers, and holds back the writers of its tables and tensors until
 * sw_save_end. */
sw_status sw_save_begin(sw_save *save, sw_fair_lock ***held);
void sw_save_end(sw_fair_lock **held);

#endif
