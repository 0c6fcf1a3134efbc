/* Putting a finished file in its place, durably. */
#ifndef SW_CHECKPOINT_FILES_PLACE_H
#define SW_CHECKPOINT_FILES_PLACE_H

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

typedef struct sw_path {
    char text[PATH_MAX];
} sw_path;

sw_status sw_path_join(const char *folder, const char *name, sw_path *path);

/* Makes a folder and its parents. */
sw_status sw_place_folder(const char *folder);

/* Syncs the folders above this one, on its file system. Any may be new, whoever has made it: the
 * caller, another rank, or a save that was killed. It comes before a path's first checkpoint is put
 * in place, so that later saves need not repeat it. */
sw_status sw_place_anchor(const char *folder);

/* Syncs a folder's entries. */
sw_status sw_place_sync(const char *folder);

/* Gives an unused name beside `path`, of the form .stepwell-<hash of its name>-<random>.tmp, and
 * makes the folder. Refuses a `path` that is a folder. */
sw_status sw_place_draft(const char *path, sw_path *draft);

/* Renames the synced file `draft` to `path`, and syncs the folder. `*replaced` tells whether the
 * rename may have been done, and may be NULL; if it was not, the draft is removed. */
sw_status sw_place_publish(const char *draft, const char *path, bool *replaced);

/* Has `fill` make and sync a file at a draft's path, and publishes or removes that. First removes
 * the drafts of `path` that killed processes have left. The new file gets the old one's
 * permissions. A symbolic link at `path` is replaced, since what it leads to may be shared. */
sw_status sw_place_replace(const char *path, sw_status (*fill)(void *user, const char *draft),
                           void *user);

/* Removes a file if it can, and leaves the thread's message as it is. */
void sw_place_discard(const char *path);

#endif
