/* Going through an open file once: listing its objects, and checking its CRC if it has one. */
#ifndef SW_CHECKPOINT_MINDSPORE_LIST_H
#define SW_CHECKPOINT_MINDSPORE_LIST_H

#include "checkpoint/job.h"
#include "checkpoint/objects.h"

sw_status sw_ckpt_list(sw_checkpoint *checkpoint, sw_buffer memory);

#endif
