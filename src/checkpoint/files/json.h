/* JSON to and from files.
 *
 * Jansson takes up to eighty times a text's size, outside every budget, so a text is measured
 * before it is parsed; writers keep to the same limits. And where memory is refused, its own calls
 * for whole texts can give a wrong result and no error. These cannot. */
#ifndef SW_CHECKPOINT_FILES_JSON_H
#define SW_CHECKPOINT_FILES_JSON_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>

#include <jansson.h>

#include "base/error.h"

#define sw_json_fail_memory()              \
    sw_fail_errno(SW_ERROR_SYSTEM, ENOMEM, \
                  "out of memory for a checkpoint's list of objects; free some")

/* NULL, or the limit that the text passes, as in "32 levels of JSON". */
const char *sw_json_find_excess(const char *text, size_t bytes);

/* Parses one value, with Jansson's `flags`. A failure is SW_ERROR_SYSTEM or SW_ERROR_CORRUPT. The
 * latter's message is for the caller to finish: "is not valid at ..." or "passes the limit of ...".
 * `start` is the text's offset in its file. */
sw_status sw_json_parse(const char *text, size_t bytes, uint64_t start, size_t flags,
                        json_t **root);

/* Gives the text, and `spare` bytes after its zero, for sw_os_free. A NULL `root` is taken for a
 * lack of memory. */
sw_status sw_json_dump(const json_t *root, size_t flags, size_t spare, char **text);

/* Whether it is UTF-8. Jansson refuses other text as it does any for which it gets no memory. */
bool sw_json_is_text(const char *text);

/* Values. Those that are made are NULL if memory is short. */

/* Counts in JSON stay below this, so that every reader of JSON gets them right. */
#define SW_MOST_JSON_COUNT (INT64_C(1) << 53)

/* Whether `object` has a member `key` that is a count. */
bool sw_json_count(const json_t *object, const char *key, uint64_t *count);

#define SW_HEX_DIGITS 16
#define SW_HEX_LETTERS "0123456789abcdef"

/* 64 bits as that many of those. */
json_t *sw_json_make_hex(uint64_t bits);
bool sw_json_hex(const json_t *object, const char *key, uint64_t *bits);

/* Takes over both, and frees them if either is missing. */
json_t *sw_json_append(json_t *list, json_t *value);
json_t *sw_json_make_shape(size_t rank, const uint64_t *shape);

#endif
