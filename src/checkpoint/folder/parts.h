/* A list of objects put together from pieces: a table's shards, or several processes' parts. */
#ifndef SW_CHECKPOINT_FOLDER_PARTS_H
#define SW_CHECKPOINT_FOLDER_PARTS_H

#include "checkpoint/encoding/description.h"

/* Adds an object to `entries`, a map from names, in which shards not yet given are null. Refuses
 * what is given twice, and shards whose settings differ. */
sw_status sw_parts_add(json_t *entries, json_t *object);

/* Refuses a table that lacks a shard. */
sw_status sw_parts_check_whole(json_t *entries);

/* A manifest of the entries, in the order in which they came. NULL if memory is short. */
json_t *sw_parts_make_manifest(json_t *entries, const char *metadata);

#endif
