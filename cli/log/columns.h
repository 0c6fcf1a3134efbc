/* Which of a file's columns is the label, and which are features. */
#ifndef CLI_LOG_COLUMNS_H
#define CLI_LOG_COLUMNS_H

#include <stdbool.h>
#include <stddef.h>

#include "log/head.h"
#include "problem.h"

/* --label, --ignore and --numeric as typed, or NULL. */
typedef struct column_flags {
    const char *label;
    const char *ignore;
    const char *numeric;
} column_flags;

typedef struct feature {
    size_t column; /* NO_COLUMN reads as an empty cell. */
    bool numeric;
} feature;

/* Every file lists the same features in the same order, wherever its own columns put them. */
typedef struct columns {
    head layout;
    size_t label;
    feature *features;
    size_t feature_count;
} columns;

/* Both read the head of `input`. The first file's columns follow from the flags. Another file's are
 * matched to them: by name if both have a header, and otherwise by position. The caller frees the
 * result, after a failure too. */
bool columns_choose(source *input, const column_flags *flags, columns *chosen, problem *why);
bool columns_match(source *input, const columns *first, columns *matched, problem *why);

void columns_free(columns *file);

#endif
