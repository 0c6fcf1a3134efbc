#include "json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "allocate.h"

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

bool print_json(json_t *object, problem *why) {
    char *text = json_dumps(object, JSON_INDENT(2) | JSON_REAL_PRECISION(10));
    json_decref(object);
    if (!text)
        return failure(why, "the system refused the memory for the JSON report");
    puts(text);
    free(text);
    return true;
}
