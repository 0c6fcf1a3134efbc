/* Reading a checkpoint folder. */
#ifndef SW_CHECKPOINT_FOLDER_READ_H
#define SW_CHECKPOINT_FOLDER_READ_H

#include "checkpoint/folder/manifest.h"

/* Checks the tensors that are left over in files which increments have kept for other tensors. */
sw_status sw_folder_verify_leftovers(sw_job *job, const sw_checkpoint *checkpoint);

#endif
