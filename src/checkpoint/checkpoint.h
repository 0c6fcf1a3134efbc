/* Opening a checkpoint and finding its objects, within a job. */
#ifndef SW_CHECKPOINT_CHECKPOINT_H
#define SW_CHECKPOINT_CHECKPOINT_H

#include "checkpoint/format.h"

/* As sw_checkpoint_open. */
sw_status sw_checkpoint_open_in(sw_job *job, const char *path, sw_format format,
                                sw_checkpoint **checkpoint);

/* Makes sure that an object's data is there. */
sw_status sw_checkpoint_check(const sw_checkpoint *checkpoint, const sw_stored *object);

/* Checks the handle and the name, and the object that it finds. */
sw_status sw_checkpoint_find(const sw_checkpoint *checkpoint, const char *name,
                             const sw_stored **object);

#endif
