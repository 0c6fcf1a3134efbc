/* Saving a list of objects as a .ckpt file. */
#ifndef SW_CHECKPOINT_MINDSPORE_WRITE_H
#define SW_CHECKPOINT_MINDSPORE_WRITE_H

#include "checkpoint/format.h"

sw_status sw_ckpt_write(const sw_save *save);

#endif
