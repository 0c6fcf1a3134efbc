/* A manifest's objects, checked against each other and listed. It looks at no file. */
#ifndef SW_CHECKPOINT_FOLDER_LIST_H
#define SW_CHECKPOINT_FOLDER_LIST_H

#include "checkpoint/folder/manifest.h"
#include "table/walk/snapshot.h"

/* Adds them to the checkpoint's list, which then points into the manifest. */
sw_status sw_folder_list_objects(sw_checkpoint *checkpoint, const json_t *manifest);

/* Fails as opening the folder would if it had this manifest. */
sw_status sw_folder_check_manifest(const char *path, const json_t *manifest);

/* Whether a save's or a file's entry has "rows", and its number of counts under that name. */
bool sw_folder_read_size(const json_t *entry, const char *counts, sw_snapshot_size *size);

#endif
