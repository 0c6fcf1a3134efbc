/* What a cell's text means: a number, a label or a key. Keys are part of a trained model, so the
 * way they are made must not change. */
#ifndef CLI_LOGS_CELL_H
#define CLI_LOGS_CELL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/arithmetic.h"

/* A row's cells are followed by a zero byte. */
typedef struct cell {
    const char *text;
    size_t length;
} cell;

static inline cell cell_trimmed(cell value) {
    while (value.length > 0 && value.text[value.length - 1] == ' ')
        value.length--;
    for (; value.length > 0 && value.text[0] == ' '; value.length--)
        value.text++;
    return value;
}

/* Which marks may stand between a number's whole part and its fraction. */
typedef enum decimal_mark {
    DECIMAL_POINT,
    DECIMAL_COMMA,
    DECIMAL_AUTO, /* Either. */
} decimal_mark;

/* Reads a finite decimal number, such as -1, 260.0 or 2.6e2. */
bool cell_number(cell value, decimal_mark mark, double *number);

/* Reads 1, 0 or -1, however it is written. Yes and true are 1, and no and false are 0. */
bool cell_label(cell value, decimal_mark mark, int *label);

typedef enum point_role {
    POINT_ABSENT,
    POINT_DECIMAL,   /* As in 0.125 or 12.5. */
    POINT_AMBIGUOUS, /* As in 12.345, which is twelve thousand where the decimal mark is a comma. */
} point_role;

/* What the point in a number can mean. */
point_role cell_point_role(cell number);

/* Whether the text is how R, NumPy or a database writes a missing number, such as NA. */
bool cell_is_missing_number(cell value);

/* The hash of a category. A whole number is the same category however it is written, and a
 * fraction with either mark. */
uint64_t category_hash(cell value, decimal_mark mark);

enum {
    LARGEST_UNBUCKETED = 2
};

/* The hash of a number's bucket: floor(ln(x)^2) above 2, and otherwise the number itself. */
uint64_t bucket_hash(double number);

/* A key is a cell's hash, offset by its place among the features. */
static inline int64_t feature_key(size_t place, uint64_t hash) {
    return (int64_t)(hash + place * GOLDEN_STEP);
}

#endif
