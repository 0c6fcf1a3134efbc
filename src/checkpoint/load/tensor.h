/* Reading a stored array or tensor into a tensor, within a job. */
#ifndef SW_CHECKPOINT_LOAD_TENSOR_H
#define SW_CHECKPOINT_LOAD_TENSOR_H

#include "checkpoint/checkpoint.h"

/* As sw_checkpoint_load_tensor. */
sw_status sw_load_tensor(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *stored,
                         sw_tensor **tensor);

/* As sw_checkpoint_restore_tensor. */
sw_status sw_load_into_tensor(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *stored,
                              sw_tensor *tensor);

#endif
