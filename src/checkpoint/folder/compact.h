/* Folding a folder's increments. */
#ifndef SW_CHECKPOINT_FOLDER_COMPACT_H
#define SW_CHECKPOINT_FOLDER_COMPACT_H

#include "checkpoint/job.h"

sw_status sw_folder_compact(sw_job *job, const char *path);

#endif
