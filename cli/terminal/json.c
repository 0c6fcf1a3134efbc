#include "terminal/json.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/allocate.h"

static atomic_bool lacked_memory;

static void *allocate_for_json(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory)
        lacked_memory = true;
    return memory;
}

void watch_json_memory(void) {
    json_set_alloc_funcs(allocate_for_json, free);
}

json_t *text_value(const char *text) {
    json_t *value = json_string(text);
    if (value)
        return value;
    char *ascii = allocate(strlen(text) + 1, 1);
    for (size_t i = 0; text[i]; i++)
        ascii[i] = (char)((unsigned char)text[i] < 0x80 ? text[i] : '?');
    value = json_string(ascii);
    free(ascii);
    return value;
}

json_t *real_value(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *count_value(uint64_t count) {
    return count <= INT64_MAX ? json_integer((json_int_t)count) : json_real((double)count);
}

json_t *object_of(const field *fields, size_t count) {
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++)
        if (fields[i].value)
            json_object_set_new(object, fields[i].name, fields[i].value);
    return object;
}

const char *text_of(const json_t *object, const char *name) {
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

uint64_t count_of(const json_t *object, const char *name) {
    double number = json_number_value(json_object_get(object, name));
    return number >= 0 && number < 0x1p64 ? (uint64_t)number : 0;
}

char *write_json(json_t *object, size_t flags) {
    char *text = json_dumps(object, flags);
    json_decref(object);
    if (!lacked_memory)
        return text;
    free(text);
    return NULL;
}

bool print_json(json_t *object, problem *why) {
    char *text = write_json(object, JSON_INDENT(2) | JSON_REAL_PRECISION(10));
    if (!text)
        return failure(why, "the system refused the memory for the JSON report");
    puts(text);
    free(text);
    return true;
}
