#include "common/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    LONGEST_QUOTE = 48,
    LONGEST_NAME = 64,
};

phrase size_text(uint64_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    double amount = (double)bytes;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    phrase result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, amount, units[unit]);
    return result;
}

phrase count_text(uint64_t count) {
    uint64_t scale = 1;
    while (count / scale >= 1000)
        scale *= 1000;
    phrase result;
    int used = snprintf(result.text, sizeof result.text, "%" PRIu64, count / scale);
    for (scale /= 1000; scale > 0; scale /= 1000)
        used += snprintf(result.text + used, 5, ",%03u", (unsigned)(count / scale % 1000));
    return result;
}

static bool continues_character(char byte) {
    return ((unsigned char)byte & 0xC0) == 0x80;
}

size_t count_characters(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += !continues_character(*text);
    return count;
}

static bool begins_upper_control(const char *text) {
    return text[0] == '\xC2' && ((unsigned char)text[1] & 0xE0) == 0x80;
}

void escape_controls(const char *text, char *shown) {
    for (const char *at = text; *at; at++) {
        if (iscntrl((unsigned char)*at) || begins_upper_control(at) ||
            (at > text && begins_upper_control(at - 1)))
            shown += snprintf(shown, ESCAPE_GROWTH + 1, "\\x%02x", (unsigned char)*at);
        else
            *shown++ = *at;
    }
    *shown = '\0';
}

const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

phrase quoted(const char *text) {
    size_t length = strnlen(text, LONGEST_QUOTE);
    while (length > LONGEST_QUOTE - 3 && continues_character(text[length]))
        length--;
    char cut[LONGEST_QUOTE + 1] = "";
    char shown[ESCAPE_GROWTH * sizeof cut];
    escape_controls(memcpy(cut, text, length), shown);
    phrase result;
    snprintf(result.text, sizeof result.text, "'%s%s'", shown, text[length] ? "..." : "");
    return result;
}

bool ends_with(const char *text, const char *ending) {
    size_t length = strlen(text);
    return length >= strlen(ending) && strcmp(text + length - strlen(ending), ending) == 0;
}

bool is_one_of(const char *text, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcasecmp(text, words[i]) == 0)
            return true;
    return false;
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Levenshtein's distance between the names' first LONGEST_NAME bytes, whatever their case. */
static size_t edit_distance(const char *a, const char *b) {
    size_t a_length = strnlen(a, LONGEST_NAME);
    size_t b_length = strnlen(b, LONGEST_NAME);
    size_t costs[LONGEST_NAME + 1];
    for (size_t j = 0; j <= LONGEST_NAME; j++)
        costs[j] = j;
    for (size_t i = 0; i < a_length; i++) {
        size_t diagonal = costs[0]++;
        for (size_t j = 0; j < b_length; j++) {
            bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]);
            size_t cost = least(diagonal + differ, least(costs[j], costs[j + 1]) + 1);
            diagonal = costs[j + 1];
            costs[j + 1] = cost;
        }
    }
    return costs[b_length];
}

void suggestion_consider(suggestion *guess, const char *name) {
    size_t typed_length = strlen(guess->typed);
    size_t distance = edit_distance(guess->typed, name);
    bool is_part = typed_length >= 4 && strcasestr(name, guess->typed);
    bool is_near = is_part || (distance <= 2 + typed_length / 6 && distance < typed_length);
    if (is_near && (guess->nearest.text[0] == '\0' || distance < guess->distance)) {
        guess->distance = distance;
        guess->nearest = quoted(name);
    }
}

phrase suggestion_text(const suggestion *guess, const char *otherwise) {
    phrase result;
    if (guess->nearest.text[0] != '\0')
        snprintf(result.text, sizeof result.text, "did you mean %.200s?", guess->nearest.text);
    else
        snprintf(result.text, sizeof result.text, "%s", otherwise);
    return result;
}
