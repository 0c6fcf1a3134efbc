/* Which of a file's columns is the label, and which are features. */
#ifndef CLI_LOGS_COLUMNS_H
#define CLI_LOGS_COLUMNS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/problem.h"
#include "logs/head.h"

/* --label, --ignore and --numeric as typed, or NULL. */
typedef struct column_flags {
    const char *label;
    const char *ignore;
    const char *numeric;
} column_flags;

/* Checkpoints hold these numbers. */
typedef enum column_use {
    USE_IGNORED = 0,
    USE_LABEL = 1,
    USE_CATEGORY = 2,
    USE_NUMBER = 3,
} column_use;

typedef struct feature {
    size_t column; /* NO_COLUMN reads as an empty cell. */
    bool numeric;
} feature;

typedef struct column_list {
    size_t *columns;
    size_t count;
} column_list;

/* Every file lists the same features in the same order, wherever its own columns put them. */
typedef struct columns {
    head layout;
    bool doubts_header; /* Whether the header could be a row of data. */
    size_t label;       /* NO_COLUMN if labels are not read. */
    feature *features;
    size_t feature_count;
    uint8_t *uses;    /* Only for a first file: a column_use for each column. */
    column_list kept; /* Those that --keep names. */
} columns;

/* Both read the head of `input`. The first file's columns follow from the flags. Another file's are
 * matched to them: by name if both have a header, and otherwise by position. The caller frees the
 * result, after a failure too. */
bool columns_choose(source *input, const column_flags *flags, columns *chosen, problem *why);
bool columns_match(source *input, const columns *first, columns *matched, problem *why);

/* The steps of those two. Assigning applies the flags to the layout that `chosen` holds already. A
 * match begins with the first file's positions; names can replace them once both have a header. */
bool columns_assign(const column_flags *flags, columns *chosen, problem *why);
head_hint columns_begin_match(const columns *first, columns *matched);
bool columns_match_names(const columns *first, const char *remedy, columns *matched, problem *why);

/* Finds the columns that `first` keeps in a later file. Both have been fitted to one model. */
bool columns_match_kept(const columns *first, columns *matched, problem *why);

/* Reads a flag's names, numbers and ranges, in their order. NULL lists none. The caller frees
 * `list->columns`, after a failure too. */
bool columns_list(const head *layout, const char *flag, const char *text, column_list *list,
                  problem *why);

/* Finds the label and the features from `uses`. False unless there is one label and a feature. */
bool columns_follow_uses(columns *file);

void columns_free(columns *file);

#endif
