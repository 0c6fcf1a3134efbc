#include "config/text.h"

#include <string.h>

#include "base/numbers.h"
#include "base/os_memory.h"

enum {
    LONGEST_WORD = 64
};

static int fold(char letter) {
    if (letter >= 'A' && letter <= 'Z')
        return letter - 'A' + 'a';
    return letter == '-' ? '_' : letter;
}

static bool starts_word(const char *typed, const char *word) {
    for (; *typed; typed++, word++)
        if (fold(*typed) != fold(*word))
            return false;
    return true;
}

bool sw_same_word(const char *typed, const char *word) {
    return strlen(typed) == strlen(word) && starts_word(typed, word);
}

bool sw_part_of_word(const char *typed, const char *word) {
    for (; *word; word++)
        if (starts_word(typed, word))
            return true;
    return false;
}

size_t sw_word_distance(const char *typed, const char *word) {
    size_t length = strnlen(word, LONGEST_WORD);
    /* The distance from what has been read of `typed` to each start of `word`. */
    size_t distances[LONGEST_WORD + 1];
    for (size_t j = 0; j <= LONGEST_WORD; j++)
        distances[j] = j;
    for (size_t i = 0; i < LONGEST_WORD && typed[i]; i++) {
        size_t diagonal = distances[0]++;
        for (size_t j = 0; j < length; j++) {
            size_t changed = diagonal + (fold(typed[i]) != fold(word[j]));
            diagonal = distances[j + 1];
            distances[j + 1] = sw_min(changed, sw_min(distances[j], diagonal) + 1);
        }
    }
    return distances[length];
}

size_t sw_trimmed_length(const char *text, size_t length) {
    while (length > 0 && strchr(SW_BLANKS, text[length - 1]))
        length--;
    return length;
}

sw_status sw_copy_text(const char *text, char **copy) {
    size_t bytes = strlen(text) + 1;
    *copy = sw_os_allocate(bytes);
    if (!*copy)
        return SW_ERROR_SYSTEM;
    memcpy(*copy, text, bytes);
    return SW_OK;
}
