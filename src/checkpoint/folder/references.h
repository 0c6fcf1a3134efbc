/* The data files that a manifest refers to: their names, and whether they are there. */
#ifndef SW_CHECKPOINT_FOLDER_REFERENCES_H
#define SW_CHECKPOINT_FOLDER_REFERENCES_H

#include "checkpoint/folder/manifest.h"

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

/* Visits each reference of a shard, until one fails. */
typedef sw_status (*sw_reference_visitor)(void *user, const json_t *entry);
sw_status sw_shard_each_reference(const json_t *shard, sw_reference_visitor visit, void *user);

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
