/* Tensors that an incremental save need not write again. */
#ifndef SW_CHECKPOINT_FOLDER_REUSE_H
#define SW_CHECKPOINT_FOLDER_REUSE_H

#include "checkpoint/folder/folder.h"

/* Gives each tensor its "id" in `entries`, and its "files" too if `previous` has them still. An
 * unchanged one whose file is not worth keeping also goes into `moved`. All three map names to a
 * manifest's objects. */
sw_status sw_reuse_tensors(const sw_save *save, const sw_folder *folder, const json_t *entries,
                           const json_t *previous, json_t *moved);

#endif
