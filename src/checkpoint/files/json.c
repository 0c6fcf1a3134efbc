#include "checkpoint/files/json.h"

#include <errno.h>
#include <stdbool.h>

enum {
    MOST_LEVELS = 32,
    MOST_CONTAINERS = 1 << 20,
    MOST_VALUES = 1 << 22,
};

/* From a string's opening quote to its closing one, or to the text's end. */
static size_t pass_string(const char *text, size_t bytes, size_t at) {
    for (at++; at < bytes && text[at] != '"'; at++)
        at += text[at] == '\\';
    return at;
}

/* A text that is not JSON is counted rightly as far as Jansson reads it. */
const char *sw_json_find_excess(const char *text, size_t bytes) {
    int64_t levels = 0;
    size_t containers = 0;
    size_t values = 0;
    bool value_is_due = true;
    for (size_t at = 0; at < bytes; at++) {
        char letter = text[at];
        if (letter == ' ' || letter == '\n' || letter == '\t' || letter == '\r')
            continue;
        bool opens = letter == '[' || letter == '{';
        bool closes = letter == ']' || letter == '}';
        values += value_is_due && !closes;
        value_is_due = opens || letter == ',';
        containers += opens;
        levels += opens - closes;
        if (levels > MOST_LEVELS)
            return "32 levels of JSON";
        if (containers > MOST_CONTAINERS)
            return "1,048,576 lists and objects of JSON";
        if (values > MOST_VALUES)
            return "4,194,304 values of JSON";
        if (letter == '"')
            at = pass_string(text, bytes, at);
    }
    return NULL;
}

sw_status sw_json_parse(const char *text, size_t bytes, uint64_t start, size_t flags,
                        json_t **root) {
    *root = NULL;
    const char *limit = sw_json_find_excess(text, bytes);
    if (limit)
        return sw_fail(SW_ERROR_CORRUPT, "passes the limit of %s", limit);
    json_error_t error;
    errno = 0;
    *root = json_loadb(text, bytes, flags, &error);
    if (*root)
        return SW_OK;
    /* Jansson gives no text for some allocations that fail, and blames the syntax for others. */
    if (errno == ENOMEM || error.text[0] == '\0' ||
        json_error_code(&error) == json_error_out_of_memory)
        return sw_fail_errno(SW_ERROR_SYSTEM, ENOMEM,
                             "the system refused memory for a checkpoint's JSON; free some");
    /* The text quotes the file, which may not be UTF-8. */
    for (char *letter = error.text; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
    return sw_fail(SW_ERROR_CORRUPT, "is not valid at offset %s: %s",
                   sw_count_text(start + (uint64_t)error.position).text, error.text);
}
