/* Names and words as people type them. Nothing here depends on the locale. */
#ifndef SW_CONFIG_TEXT_H
#define SW_CONFIG_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#include <stepwell/status.h>

#define SW_BLANKS " \t\r\n"

/* Whether they are equal but for letter case, and dashes in place of underscores. */
bool sw_same_word(const char *typed, const char *word);

/* How many letters must be added, dropped or changed to make them the same word. Only the first
 * 64 of each count. */
size_t sw_word_distance(const char *typed, const char *word);

/* Whether `typed` is a stretch of `word`, compared as in sw_same_word. */
bool sw_part_of_word(const char *typed, const char *word);

/* The length of `length` bytes of text without the blanks at their end. */
size_t sw_trimmed_length(const char *text, size_t length);

/* The caller frees the copy with sw_os_free. */
sw_status sw_copy_text(const char *text, char **copy);

#endif
