/* A folder's manifest: the file, and the references to data files in it. */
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

/* 64 bits as 16 hex digits. */
json_t *sw_hex_make(uint64_t bits);
bool sw_hex_read(const json_t *object, const char *key, uint64_t *bits);

/* Whether a name is of the form that Stepwell gives its files in a folder. */
bool sw_manifest_is_own_name(const char *name);

/* A reader holds the folder's mark 0 while it opens, and then the mark of each of its files. That
 * is from 1 to SW_FILE_MARKS, and the same for all files of one saver. */
#define SW_FILE_MARKS 65536
uint32_t sw_manifest_mark_of(const char *own_name);

typedef struct sw_reference {
    const char *name;
    uint64_t bytes;
    uint64_t checksum;
} sw_reference;

/* False if it is malformed. A name that passes is safe to join to the folder. */
bool sw_reference_read(const json_t *entry, sw_reference *reference);

/* Visit each reference of a shard, or of an object, until one fails. */
typedef sw_status (*sw_reference_visitor)(void *user, const json_t *entry);
sw_status sw_shard_each_reference(const json_t *shard, sw_reference_visitor visit, void *user);
sw_status sw_object_each_reference(const json_t *object, sw_reference_visitor visit, void *user);

/* Makes sure of all of a shard's files, or an object's. */
sw_status sw_shard_check_files(const char *folder, const json_t *shard);
sw_status sw_object_check_files(const char *folder, const json_t *object);

/* A map from the name of each file that the manifest refers to, to its length. NULL if memory is
 * short. */
json_t *sw_manifest_list_files(const json_t *manifest);
uint64_t sw_manifest_sum_files(json_t *files);

/* Adds up the lengths of an object's files, each taken once. */
sw_status sw_object_measure_files(const json_t *object, uint64_t *bytes);

#endif
