/* What reading and writing a safetensors file share. */
#ifndef SW_CHECKPOINT_FILES_SAFETENSORS_PRIVATE_H
#define SW_CHECKPOINT_FILES_SAFETENSORS_PRIVATE_H

#include "checkpoint/files/json.h"
#include "checkpoint/files/safetensors.h"

#define SW_METADATA_KEY "__metadata__"
#define SW_TENSOR_CHECKSUMS_KEY "stepwell.xxh3"
#define SW_HEADER_CHECKSUM_KEY "stepwell.header_xxh3"

enum {
    SW_LENGTH_BYTES = 8, /* The field before the header. */
};

/* The format's name for a type; NULL if it has none. */
const char *sw_safetensors_type_name(sw_dtype dtype);
bool sw_safetensors_type_named(const char *name, sw_dtype *dtype);

/* Makes an empty description, with no file behind it. */
sw_status sw_safetensors_new(sw_queue *queue, const char *path, sw_safetensors **file);
/* Makes room for `count` entries, once. */
sw_status sw_safetensors_reserve(sw_safetensors *file, size_t count);
/* Appends a copy of `entry`, with its name and shape. */
sw_status sw_safetensors_add(sw_safetensors *file, sw_safetensors_entry entry);
/* Readies sw_safetensors_find, once the entries are in their places. */
void sw_safetensors_index(sw_safetensors *file);

/* How many digits stepwell.xxh3 has for the file's entries. */
size_t sw_safetensors_count_digits(const sw_safetensors *file);

/* The first key whose value is not a string, or NULL. */
const char *sw_safetensors_find_non_text(json_t *metadata);
void sw_safetensors_drop_checksums(json_t *metadata);

/* Records that Jansson got no memory. That is SW_ERROR_SYSTEM. */
void sw_safetensors_lack_memory(const sw_safetensors *file);

#endif
