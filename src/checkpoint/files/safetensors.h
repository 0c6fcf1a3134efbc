/* One safetensors file, read or written.
 *
 * Stepwell's files carry the XXH3-64 of each tensor in their metadata, so the header is written
 * last, and a checksum of the header stands for the whole file. Both are in lower-case hex:
 *
 *   stepwell.xxh3         16 digits for each tensor that is not empty, in the order of their data.
 *   stepwell.header_xxh3  16 digits for all bytes before the data, with these digits taken as '0'.
 *
 * A file has both keys or neither. */
#ifndef SW_CHECKPOINT_FILES_SAFETENSORS_H
#define SW_CHECKPOINT_FILES_SAFETENSORS_H

#include <jansson.h>

#include "checkpoint/files/stream.h"

#define SW_SAFETENSORS_MOST_HEADER_BYTES (UINT64_C(16) << 20)

typedef struct sw_safetensors_entry {
    const char *name;
    sw_dtype dtype;
    size_t rank;
    const uint64_t *shape;
    uint64_t offset; /* From the start of the file. */
    uint64_t bytes;
    bool has_checksum;
    uint64_t checksum;
} sw_safetensors_entry;

typedef struct sw_safetensors {
    sw_queue *queue;
    sw_file *file;
    char *path;
    uint64_t bytes;
    uint64_t header_checksum;      /* Its stepwell.header_xxh3, if it has one. */
    sw_safetensors_entry *entries; /* In the order of their data. */
    size_t count;
    json_t *metadata; /* Strings only, without the checksums. Never NULL. */
    bool checksummed; /* Whether checksums cover every byte. */

    /* Private. */
    const sw_safetensors_entry **by_name;
    bool pinned;  /* Whether it was opened with an expected checksum. */
    char *header; /* All that comes before the data. A reader does not keep it. */
    size_t header_bytes;
} sw_safetensors;

/* Whether the format can hold such a tensor as it is. */
bool sw_safetensors_takes(sw_dtype dtype, size_t rank, const uint64_t *shape);

/* Frees everything, and removes no file. NULL is ignored. */
void sw_safetensors_close(sw_safetensors *file);

/* Reading */

/* Reads and checks the header. With `expected`, that must be its checksum. */
sw_status sw_safetensors_open(sw_queue *queue, const char *path, const uint64_t *expected,
                              sw_buffer buffer, sw_safetensors **file);

/* NULL if there is none. Quick among many. */
const sw_safetensors_entry *sw_safetensors_find(const sw_safetensors *file, const char *name);

/* Once all of a tensor has been taken from `input`, compares its checksum, if it has one. */
sw_status sw_safetensors_check(const sw_safetensors *file, const sw_safetensors_entry *entry,
                               sw_input *input);

/* Reads and checks a whole tensor. */
sw_status sw_safetensors_pour(const sw_safetensors *file, const sw_safetensors_entry *entry,
                              sw_buffer buffer, sw_sink sink);

/* Writing */

/* Makes a file that must not exist, and claims its space. The tensors are laid out in the order
 * given; their names, types and shapes are copied, and the rest of each entry is worked out.
 * `metadata` may be NULL. The caller then writes each tensor through an output, and sets its
 * entry's `checksum`. A failure leaves no file. */
sw_status sw_safetensors_create(sw_queue *queue, const char *path,
                                const sw_safetensors_entry *entries, size_t count,
                                const json_t *metadata, sw_safetensors **file);

/* Writes the header, cuts the file to its length and syncs it. All outputs must have been flushed.
 */
sw_status sw_safetensors_finish(sw_safetensors *file, sw_buffer buffer);

#endif
