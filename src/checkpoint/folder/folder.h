/* One change to a checkpoint folder: who may make it, its new files, and the step that makes them
 * the checkpoint.
 *
 * Files are never changed, and new ones have new names. They are synced, then their entries; the
 * manifest is replaced by a rename, and the folder synced again. Only then are files removed, and
 * only those with Stepwell's names that the manifest does not list. Those that a reader holds
 * stay, for a later change to remove. */
#ifndef SW_CHECKPOINT_FOLDER_FOLDER_H
#define SW_CHECKPOINT_FOLDER_FOLDER_H

#include "checkpoint/files/place.h"
#include "checkpoint/folder/manifest.h"

typedef struct sw_folder {
    sw_job *job;
    const char *path;
    int descriptor;
    json_t *manifest; /* The one in place, unless that is missing or damaged. */
    uint64_t manifest_bytes;
    bool damaged;
    uint64_t id; /* In the new files' names. */
    unsigned files;
    bool keeps_files;
} sw_folder;

/* Makes the folder if need be. Only an `exclusive` change can commit, and only one is made at a
 * time. sw_folder_end follows even after a failure. */
sw_status sw_folder_begin(sw_folder *folder, sw_job *job, const char *path, bool exclusive);

/* Removes the new files, unless they were committed or kept. */
void sw_folder_end(sw_folder *folder);

/* Removes what killed saves have left, so that it takes no room from this one; but nothing beside a
 * damaged manifest. The change must be exclusive. */
void sw_folder_remove_litter(const sw_folder *folder);

sw_status sw_folder_name_file(sw_folder *folder, sw_path *path);

/* Makes the new files durable, for another change to commit. */
sw_status sw_folder_keep(sw_folder *folder);

/* Takes over `manifest`, which is NULL if memory was short. */
sw_status sw_folder_commit(sw_folder *folder, json_t *manifest);

#endif
