#include "logs/cell.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stepwell/table.h>

#include "common/text.h"

enum {
    EXACT_DIGITS = 15, /* A double holds any whole number of this many digits. */
    LONGEST_NUMBER = 400,
};

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_mark(char c, decimal_mark mark) {
    return (c == '.' && mark != DECIMAL_COMMA) || (c == ',' && mark != DECIMAL_POINT);
}

static const char *skip_digits(const char *text) {
    while (is_digit(*text))
        text++;
    return text;
}

/* strtod rounds correctly, so it agrees between machines. It also takes hexadecimal, "nan" and
 * "inf", which are kept from it. */
static bool read_any_number(cell value, decimal_mark mark, double *number) {
    char text[LONGEST_NUMBER + 1];
    if (value.length == 0 || value.length > LONGEST_NUMBER)
        return false;
    for (size_t i = 0; i < value.length; i++) {
        text[i] = value.text[i];
        if (is_mark(text[i], mark))
            text[i] = '.';
        else if (!is_digit(text[i]) && !strchr("+-eE", text[i]))
            return false;
    }
    text[value.length] = '\0';
    char *end;
    *number = strtod(text, &end);
    return *end == '\0' && isfinite(*number);
}

/* A short number without an exponent is one exact integer over another, and that division rounds
 * as strtod does. */
bool cell_number(cell value, decimal_mark mark, double *number) {
    if (value.length > EXACT_DIGITS)
        return read_any_number(value, mark, number);
    bool negative = value.text[0] == '-';
    const char *first = value.text + negative;
    const char *at = first;
    int64_t digits = 0;
    int64_t scale = 1;
    for (; is_digit(*at); at++)
        digits = digits * 10 + (*at - '0');
    if (at > first && is_mark(*at, mark))
        for (at++; is_digit(*at); at++, scale *= 10)
            digits = digits * 10 + (*at - '0');
    if (at == first || *at != '\0')
        return read_any_number(value, mark, number);
    *number = (double)(negative ? -digits : digits);
    if (scale > 1)
        *number /= (double)scale;
    return true;
}

bool cell_label(cell value, decimal_mark mark, int *label) {
    static const char *const positive[] = {"yes", "true"};
    static const char *const negative[] = {"no", "false"};
    double number;
    if (cell_number(value, mark, &number)) {
        *label = (number > 0) - (number < 0);
        return number == *label;
    }
    *label = is_one_of(value.text, positive, COUNT_OF(positive));
    return *label == 1 || is_one_of(value.text, negative, COUNT_OF(negative));
}

point_role cell_point_role(cell number) {
    const char *first = number.text + (number.text[0] == '-' || number.text[0] == '+');
    const char *point = skip_digits(first);
    if (*point != '.')
        return POINT_ABSENT;
    bool may_group = *first != '0' && point > first && point - first <= 3 &&
                     skip_digits(point + 1) == point + 4 && point[4] == '\0';
    return may_group ? POINT_AMBIGUOUS : POINT_DECIMAL;
}

bool cell_is_missing_number(cell value) {
    static const char *const words[] = {"na", "n/a", "#n/a", "nan", "null", "none", "\\N", "?"};
    return !is_digit(value.text[0]) && is_one_of(value.text, words, COUNT_OF(words));
}

/* Works on the text, so that an id too long for a double keeps all its digits. */
static cell without_zero_fraction(cell value, decimal_mark mark) {
    size_t length = value.length;
    while (length > 0 && value.text[length - 1] == '0')
        length--;
    if (length == value.length || length < 2 || !is_mark(value.text[length - 1], mark))
        return value;
    const char *first = value.text + (value.text[0] == '-');
    const char *end = skip_digits(first);
    return end > first && end == value.text + length - 1 ? (cell){value.text, length - 1} : value;
}

/* Programs write 2.6e+02. The plus sign tells that from a hexadecimal id such as 1e500123. */
static bool is_whole_with_exponent(cell value, decimal_mark mark, double *number) {
    return value.length >= 5 && value.text[value.length - 3] == '+' &&
           read_any_number(value, mark, number) && fabs(*number) < 1e15 &&
           *number == (double)(int64_t)*number;
}

/* Writes 3,5 as 3.5, in `copy`. */
static cell with_decimal_point(cell value, char copy[LONGEST_NUMBER]) {
    const char *first = value.text + (value.text[0] == '-');
    const char *comma = skip_digits(first);
    if (comma == first || *comma != ',' || !is_digit(comma[1]) || value.length > LONGEST_NUMBER ||
        skip_digits(comma + 1) != value.text + value.length)
        return value;
    memcpy(copy, value.text, value.length);
    copy[comma - value.text] = '.';
    return (cell){copy, value.length};
}

uint64_t category_hash(cell value, decimal_mark mark) {
    char digits[LONGEST_NUMBER];
    double number;
    if (is_whole_with_exponent(value, mark, &number))
        value = (cell){digits, (size_t)snprintf(digits, sizeof digits, "%.0f", number)};
    else
        value = without_zero_fraction(value, mark);
    if (mark != DECIMAL_POINT)
        value = with_decimal_point(value, digits);
    return (uint64_t)sw_hash_key(value.text, value.length);
}

uint64_t bucket_hash(double number) {
    /* Buckets are numbered from 3, clear of the numbers that stand for themselves. Adding zero
     * turns -0 into 0. */
    double bucket = number + 0.0;
    if (number > LARGEST_UNBUCKETED) {
        double ln = logarithm(number);
        bucket = (double)(3 + (int64_t)(ln * ln));
    }
    uint64_t bits;
    memcpy(&bits, &bucket, sizeof bits);
    return scramble(bits + GOLDEN_STEP);
}
