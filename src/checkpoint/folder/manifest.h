/* A folder's manifest as a text with its checksum: in its file, or as one process's part. */
#ifndef SW_CHECKPOINT_FOLDER_MANIFEST_H
#define SW_CHECKPOINT_FOLDER_MANIFEST_H

#include "checkpoint/encoding/description.h"

#define SW_MANIFEST_NAME "manifest.json"

/* Takes over `objects`. NULL if memory is short. */
json_t *sw_manifest_make(const char *metadata, json_t *objects);

/* Reads the manifest, and checks its format, version and checksum. `*ours` tells whether Stepwell
 * wrote the file, even after a failure. */
sw_status sw_manifest_read(sw_job *job, const char *folder, json_t **manifest, uint64_t *bytes,
                           bool *ours);

/* Writes and syncs a new file. */
sw_status sw_manifest_write(sw_job *job, const char *path, json_t *manifest);

/* A part is a manifest's text on one line, with a checksum of its own. It is for sw_os_free, after
 * a failure too. */
sw_status sw_manifest_write_part(json_t *manifest, char **part);
/* Gives NULL unless `part` is such a text. */
sw_status sw_manifest_read_part(const char *part, json_t **manifest);

#endif
