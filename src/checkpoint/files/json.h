/* JSON from a file. Jansson takes up to eighty times a text's size, outside every budget, so a text
 * is measured before it is parsed. Writers keep to the same limits. */
#ifndef SW_CHECKPOINT_FILES_JSON_H
#define SW_CHECKPOINT_FILES_JSON_H

#include <jansson.h>

#include "base/error.h"

/* NULL, or the limit that the text passes, as in "32 levels of JSON". */
const char *sw_json_find_excess(const char *text, size_t bytes);

/* Parses a list or an object, with Jansson's `flags`. A failure is SW_ERROR_SYSTEM or
 * SW_ERROR_CORRUPT. The latter's message is for the caller to finish: "is not valid at ..." or
 * "passes the limit of ...". `start` is the text's offset in its file. */
sw_status sw_json_parse(const char *text, size_t bytes, uint64_t start, size_t flags,
                        json_t **root);

#endif
