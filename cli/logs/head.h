/* Works out from a log's first rows how it is laid out: its separator, its title and its header. */
#ifndef CLI_LOGS_HEAD_H
#define CLI_LOGS_HEAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/problem.h"
#include "common/text.h"
#include "logs/rows.h"
#include "logs/source.h"

enum {
    PREVIEW_ROWS = 64
};

/* The first piece of a source must be this long, so that it holds a row or shows it too long.
 * Its length is part of a text_mark's hash. */
enum {
    HEAD_BYTES = MAX_ROW_BYTES + 4096
};

typedef enum row_role {
    ROLE_UNKNOWN,
    ROLE_TITLE,
    ROLE_HEADER,
    ROLE_DATA,
} row_role;

/* What is known of a log before its header has been found. */
typedef struct head_hint {
    const char *label_name; /* Or NULL. */
    size_t label_column;    /* Or NO_COLUMN. */
    bool may_have_one_column;
    /* NULL, or better evidence than a row's looks. */
    row_role (*recognise)(const void *user, const row *cells);
    const void *user;
} head_hint;

typedef struct head {
    const char *name; /* The file's, for messages. */
    char separator;
    size_t width;
    row header;          /* Without cells if there is none. The caller frees it. */
    uint64_t title_line; /* The last line of the title, or 0. */
    size_t rows_to_skip; /* The title's and the header. */
} head;

bool head_find(source *input, const head_hint *hint, head *found, problem *why);

/* Shows `visit` the first rows of data, and leaves the source as it was. It passes over a row that
 * cannot be read or has another width, which is reported when its turn comes. */
void head_visit_data(source *input, const head *layout, void (*visit)(void *user, const row *cells),
                     void *user);

static inline bool head_has_header(const head *layout) {
    return layout->header.count > 0;
}

/* The next column from `start` on with this name, in any letter case, or NO_COLUMN. */
size_t head_find_name(const head *layout, const char *name, size_t start);

/* "column 4 ('price')". */
phrase head_column_text(const head *layout, size_t column);

/* Whether headers commonly give this name to the label. */
bool is_usual_label_name(const char *name);

#endif
