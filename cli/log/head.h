/* Works out from a log's first rows how it is laid out: its separator, its title and its header. */
#ifndef CLI_LOG_HEAD_H
#define CLI_LOG_HEAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "log/rows.h"
#include "log/source.h"
#include "problem.h"

/* The first piece of a source must be this long, so that it holds a row or shows it too long. */
enum {
    HEAD_BYTES = MAX_ROW_BYTES + 4096
};

#define NO_COLUMN SIZE_MAX

/* What is known of the label's column before the header has been found. */
typedef struct label_hint {
    const char *name; /* Or NULL. */
    size_t column;    /* Or NO_COLUMN. */
} label_hint;

typedef struct head {
    const char *name; /* The file's, for messages. */
    char separator;
    size_t width;
    row header;          /* Without cells if there is none. The caller frees it. */
    uint64_t title_line; /* The last line of the title, or 0. */
    size_t rows_to_skip; /* The title's and the header. */
} head;

bool head_find(source *input, label_hint label, head *found, problem *why);

/* Whether headers commonly give this name to the label. */
bool is_usual_label_name(const char *name);

#endif
