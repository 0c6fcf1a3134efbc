#include "checkpoint/files/json.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os_memory.h"

enum {
    MOST_LEVELS = 32,
    MOST_CONTAINERS = 1 << 20,
    MOST_VALUES = 1 << 22,
};

/* Measuring */

/* From a token's first byte to its last. */
static size_t pass_token(const char *text, size_t bytes, size_t at) {
    if (text[at] == '"') {
        for (at++; at < bytes && text[at] != '"'; at++)
            at += text[at] == '\\';
        return at;
    }
    while (at + 1 < bytes && !strchr(",:[]{}\" \n\t\r", text[at + 1]))
        at++;
    return at;
}

/* A text that is not JSON is measured rightly as far as Jansson reads it. */
static const char *measure(const char *text, size_t bytes, size_t *longest_token) {
    int64_t levels = 0;
    size_t containers = 0;
    size_t values = 0;
    bool value_is_due = true;
    *longest_token = 0;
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
        if (value_is_due || closes || letter == ':')
            continue;
        size_t first = at;
        at = pass_token(text, bytes, at);
        *longest_token = sw_max(*longest_token, at + 1 - first);
    }
    return NULL;
}

const char *sw_json_find_excess(const char *text, size_t bytes) {
    size_t longest_token;
    return measure(text, bytes, &longest_token);
}

/* Parsing
 *
 * Jansson gathers each token in a buffer that doubles. If that is refused it drops the byte, and
 * then gives a wrong value, aborts, or runs off the end of a string. So it is fed ["   ",TEXT],
 * with enough blanks that the buffer has its full size before the text begins. */

enum {
    OPENING,
    BLANKS,
    COMMA,
    TEXT,
    CLOSING,
    PIECES,
    TOKEN_MARGIN = 16, /* For what Jansson reads beyond a token. */
};

typedef struct feed {
    const char *texts[PIECES];
    size_t sizes[PIECES];
    size_t piece;
    size_t done; /* Of that piece. */
} feed;

static size_t feed_more(void *buffer, size_t capacity, void *user) {
    feed *in = user;
    for (; in->piece < PIECES && in->done == in->sizes[in->piece]; in->piece++)
        in->done = 0;
    if (in->piece == PIECES || (in->piece <= COMMA && errno == ENOMEM))
        return 0;
    size_t size = sw_min(capacity, in->sizes[in->piece] - in->done);
    if (in->piece == BLANKS)
        memset(buffer, ' ', size);
    else
        memcpy(buffer, in->texts[in->piece] + in->done, size);
    in->done += size;
    return size;
}

/* Jansson gives no text for some allocations that fail, and blames the syntax for others. */
static bool lacked_memory(const json_t *pair, const json_error_t *error) {
    return !pair && (errno == ENOMEM || error->text[0] == '\0');
}

static json_t *load(feed in, size_t flags, json_error_t *error) {
    errno = 0;
    return json_load_callback(feed_more, &in, flags, error);
}

/* The error's text quotes the file, which may not be UTF-8. */
static sw_status fail_syntax(json_error_t *error, uint64_t start, size_t position, size_t bytes) {
    for (char *letter = error->text; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
    return sw_fail(SW_ERROR_CORRUPT, "is not valid at offset %s: %s",
                   sw_count_text(start + sw_min(position, bytes)).text,
                   position > bytes ? "the text ends too soon" : error->text);
}

sw_status sw_json_parse(const char *text, size_t bytes, uint64_t start, size_t flags,
                        json_t **root) {
    *root = NULL;
    size_t longest_token;
    const char *limit = measure(text, bytes, &longest_token);
    if (limit)
        return sw_fail(SW_ERROR_CORRUPT, "passes the limit of %s", limit);
    size_t blanks = sw_floor_power_of_two(longest_token + TOKEN_MARGIN);
    feed in = {.texts = {"[\"", NULL, "\",", text, "]"}, .sizes = {2, blanks, 2, bytes, 1}};
    json_error_t error;
    json_t *pair = load(in, flags, &error);
    /* A malloc that succeeds at its second way of growing the heap leaves ENOMEM too. */
    if (lacked_memory(pair, &error))
        pair = load(in, flags, &error);
    if (lacked_memory(pair, &error))
        return sw_json_fail_memory();
    if (!pair)
        return fail_syntax(&error, start, sw_excess((size_t)error.position, 2 + blanks + 2), bytes);
    *root = json_array_size(pair) == 2 ? json_incref(json_array_get(pair, 1)) : NULL;
    json_decref(pair);
    return *root ? SW_OK : sw_fail(SW_ERROR_CORRUPT, "is not valid: it is several values");
}

/* Dumping into memory that grows would lose a key whose room was refused. */
sw_status sw_json_dump(const json_t *root, size_t flags, size_t spare, char **text) {
    *text = NULL;
    size_t bytes = json_dumpb(root, NULL, 0, flags);
    if (bytes == 0)
        return sw_json_fail_memory();
    char *made = sw_os_allocate(bytes + 1 + spare);
    if (!made)
        return SW_ERROR_SYSTEM;
    if (json_dumpb(root, made, bytes, flags) != bytes) {
        sw_os_free(made);
        return sw_json_fail_memory();
    }
    *text = made;
    return SW_OK;
}

bool sw_json_is_text(const char *text) {
    json_error_t error;
    json_t *string = json_pack_ex(&error, 0, "s", text);
    bool is_text = string || json_error_code(&error) != json_error_invalid_utf8;
    json_decref(string);
    return is_text;
}

/* Values */

bool sw_json_count(const json_t *object, const char *key, uint64_t *count) {
    const json_t *number = json_object_get(object, key);
    *count = (uint64_t)json_integer_value(number);
    return json_is_integer(number) && *count < (uint64_t)SW_MOST_JSON_COUNT;
}

json_t *sw_json_make_hex(uint64_t bits) {
    return json_sprintf("%016" PRIx64, bits);
}

bool sw_json_hex(const json_t *object, const char *key, uint64_t *bits) {
    const char *text = json_string_value(json_object_get(object, key));
    if (!text || strspn(text, SW_HEX_LETTERS) != SW_HEX_DIGITS || text[SW_HEX_DIGITS])
        return false;
    *bits = strtoull(text, NULL, 16);
    return true;
}

json_t *sw_json_append(json_t *list, json_t *value) {
    if (json_array_append_new(list, value) == 0)
        return list;
    json_decref(list);
    return NULL;
}

json_t *sw_json_make_shape(size_t rank, const uint64_t *shape) {
    json_t *list = json_array();
    for (size_t axis = 0; axis < rank; axis++)
        list = sw_json_append(list, json_integer((json_int_t)shape[axis]));
    return list;
}
