/* Numbers, names and users' text, made fit for a message. */
#ifndef CLI_COMMON_TEXT_H
#define CLI_COMMON_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Returned by value, to be used as `size_text(n).text` among printf's arguments. */
typedef struct phrase {
    char text[256];
} phrase;

/* "64.0 MiB". */
phrase size_text(uint64_t bytes);
/* "5,000,000". */
phrase count_text(uint64_t count);
/* The text in single quotes, cut if it is long, with control characters written as \xNN. */
phrase quoted(const char *text);

enum {
    ESCAPE_GROWTH = 4
};

/* Copies the text, with \xNN for each byte of a control character, those from U+0080 on included.
 * `shown` needs ESCAPE_GROWTH times the text's size. */
void escape_controls(const char *text, char *shown);

/* How many characters UTF-8 text has. */
size_t count_characters(const char *text);

/* "s" unless the count is 1. */
const char *plural(uint64_t count);

/* Whether the text is one of `count` words, in any letter case. */
bool is_one_of(const char *text, const char *const *words, size_t count);

bool ends_with(const char *text, const char *ending);

/* Finds the name that a mistyped one most likely meant. Start with `{.typed = ...}`. */
typedef struct suggestion {
    const char *typed;
    size_t distance;
    phrase nearest; /* Quoted; empty until a name comes near enough. */
} suggestion;

void suggestion_consider(suggestion *guess, const char *name);
/* "did you mean 'train'?", or `otherwise` if no name was near. */
phrase suggestion_text(const suggestion *guess, const char *otherwise);

#endif
