/* What a checkpoint holds, as JSON and as text. */
#ifndef CLI_SUBCOMMANDS_UPKEEP_LISTING_H
#define CLI_SUBCOMMANDS_UPKEEP_LISTING_H

#include <stepwell/stepwell.h>

#include "common/problem.h"
#include "terminal/json.h"

/* The caller releases the object. NULL after a failure. */
json_t *listing_read(sw_context *context, const char *path, problem *why);

/* Prints "PATH: 7 objects in 3 files, 12.0 MiB", and no line end. */
void listing_print_summary(const json_t *listing);

/* Prints text with its control characters escaped, and spaces up to `width` characters. */
void print_escaped(const char *text, size_t width);
/* How many characters that text prints as. */
size_t escaped_width(const char *text);

#endif
