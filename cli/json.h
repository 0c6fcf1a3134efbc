/* What --json needs beyond Jansson's own values. */
#ifndef CLI_JSON_H
#define CLI_JSON_H

#include <stdbool.h>
#include <stdint.h>

#include <jansson.h>

#include "problem.h"

/* A string. Text that is not UTF-8, as a path may be, gets '?' for each byte outside ASCII. */
json_t *text_value(const char *text);
/* A number, or null for a NaN. */
json_t *real_value(double number);
json_t *count_value(uint64_t count);

/* Prints `object` on standard output, and releases it. NULL stands for a failure to build it. */
bool print_json(json_t *object, problem *why);

#endif
