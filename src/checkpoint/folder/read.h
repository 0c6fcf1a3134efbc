/* Reading a checkpoint folder. */
#ifndef SW_CHECKPOINT_FOLDER_READ_H
#define SW_CHECKPOINT_FOLDER_READ_H

#include "checkpoint/folder/manifest.h"

/* Fails as opening the folder would if it had this manifest. Looks at no file. */
sw_status sw_folder_check_manifest(const char *path, const json_t *manifest);

/* Checks the tensors that are left over in files which increments have kept for other tensors. */
sw_status sw_folder_verify_leftovers(sw_job *job, const sw_checkpoint *checkpoint);

#endif
