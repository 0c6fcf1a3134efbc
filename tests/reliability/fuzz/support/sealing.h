/* Files with any contents and the right checksums, made as docs/format.md says and without the
 * library. They reach the code that a checksum would otherwise shield. */
#ifndef TESTS_RELIABILITY_FUZZ_SEALING_H
#define TESTS_RELIABILITY_FUZZ_SEALING_H

#include <jansson.h>

#include "checkpoint/support/saving.h"

/* What sealing adds to a manifest's text. */
#define SEAL_BYTES (sizeof ",\"xxh3\":\"0123456789abcdef\"\n}\n" - sizeof "}")

/* Each replaces the last byte of an object's text with a checksum and an ending. */
contents seal_manifest(const void *text, size_t size);
contents seal_part(const void *text, size_t size);

/* The folder's manifest without its checksum; and the way back. */
json_t *read_manifest(void);
void write_manifest(const json_t *manifest);
void write_manifest_text(const void *text, size_t size);

/* A file's header, in which stepwell.manifest is an object and not its text. `data` is optional. */
json_t *read_header(const char *path, contents *data);
/* The way back. It renews those checksums that the header has, and returns the header's own. */
uint64_t write_safetensors(const char *path, const json_t *header, contents data);
/* Only puts the length in front. */
void write_safetensors_text(const char *path, contents header, contents data);

json_t *hex_text(uint64_t bits);
/* The value at a path such as "objects/0/name", which must be there. */
json_t *json_at(const json_t *root, const char *path);
/* Takes over `value`. */
void json_put(json_t *root, const char *path, const char *key, json_t *value);

#endif
