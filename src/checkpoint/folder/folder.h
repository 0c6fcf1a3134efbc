/* One change to a checkpoint folder: who may make it, its new files, and the step that makes them
 * the checkpoint.
 *
 * Files are never changed, and new ones have new names. They are synced, then their entries; the
 * manifest is replaced by a rename, and the folder synced again. Only then are files removed, and
 * only those with Stepwell's names that the manifest does not list. Those that a reader or an
 * uncommitted part holds stay, for a later change to remove. */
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
    bool ends_parts; /* Set by a commit of parts, which need not spare what they hold. */
} sw_folder;

/* Makes the folder if need be. Only an `exclusive` change can commit, and only one is made at a
 * time; any other holds all of its files. sw_folder_end follows even after a failure. */
sw_status sw_folder_begin(sw_folder *folder, sw_job *job, const char *path, bool exclusive);

/* Removes the new files, unless they were committed or kept. */
void sw_folder_end(sw_folder *folder);

/* Removes what killed saves have left, so that it takes no room from this one; but nothing beside a
 * damaged manifest. The change must be exclusive. */
void sw_folder_remove_litter(const sw_folder *folder);

sw_status sw_folder_name_file(sw_folder *folder, sw_path *path);

typedef enum sw_holder {
    SW_HELD_BY_READER,
    SW_HELD_BY_PART,
} sw_holder;

/* Narrows a descriptor's hold from the whole folder to the keys of `files`. */
void sw_folder_hold_only(int descriptor, json_t *files, sw_holder holder);

/* Makes the new files durable, for another change to commit. All that `manifest` lists stay until
 * the caller gives `*holder` to sw_os_folder_close. */
sw_status sw_folder_keep(sw_folder *folder, const json_t *manifest, int *holder);

/* Takes over `manifest`, which is NULL if memory was short. */
sw_status sw_folder_commit(sw_folder *folder, json_t *manifest);

#endif
