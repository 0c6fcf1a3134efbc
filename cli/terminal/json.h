/* What --json needs beyond Jansson's own values. */
#ifndef CLI_TERMINAL_JSON_H
#define CLI_TERMINAL_JSON_H

#include <stdbool.h>
#include <stdint.h>

#include <jansson.h>

#include "common/problem.h"

/* Jansson leaves out what it gets no memory for. From this call on, write_json knows of that. */
void watch_json_memory(void);

/* A string. Text that is not UTF-8, as a path may be, gets '?' for each byte outside ASCII. */
json_t *text_value(const char *text);
/* A number, or null for a NaN. */
json_t *real_value(double number);
json_t *count_value(uint64_t count);

typedef struct field {
    const char *name;
    json_t *value; /* NULL leaves the field out. */
} field;

/* An object that takes the values over. */
json_t *object_of(const field *fields, size_t count);

/* A field of an object; "" or 0 if it has none of that type. */
const char *text_of(const json_t *object, const char *name);
uint64_t count_of(const json_t *object, const char *name);

/* The text of `object`, to be freed, or NULL if it might lack a part. Releases the object. */
char *write_json(json_t *object, size_t flags);

/* Prints `object` on standard output, and releases it. NULL stands for a failure to build it. */
bool print_json(json_t *object, problem *why);

#endif
