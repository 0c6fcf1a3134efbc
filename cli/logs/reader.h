/* Reads click logs, one file after another, as labelled examples of keys. */
#ifndef CLI_LOGS_READER_H
#define CLI_LOGS_READER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/table.h>

#include "common/problem.h"
#include "logs/columns.h"
#include "logs/rows.h"

/* The names that --decimal takes, in the order of decimal_mark. Ends with NULL. */
extern const char *const decimal_marks[];

typedef struct log_options {
    column_flags columns;
    size_t decimal; /* A decimal_mark. */
    /* NULL, or a checkpoint's columns, which then stand for the first file's and for the flags. */
    const struct columns *saved_columns;
    /* NULL, or that checkpoint's table. With one, labels are not read, and may be absent. */
    sw_table *scoring_table;
    const char *keep; /* With that table: --keep as typed, or NULL. */
} log_options;

/* A place between two rows, with what the rows before it have settled. Zeros are a file's start. */
typedef struct log_mark {
    text_mark text;
    int negative;
    bool doubts_points;
} log_mark;

/* What it points to lasts until the next row is read. */
typedef struct example {
    bool label;
    const int64_t *keys;
    size_t count;
    const row *cells;
} example;

typedef struct log_reader log_reader;

/* `options` must outlive the reader. */
log_reader *log_reader_create(const log_options *options);
void log_reader_free(log_reader *reader);

/* Opens the next file. The first one decides the columns. `is_new` is false when the file has been
 * read before, so that its warnings are not repeated. Fails if the text before `start` is not
 * what it was. */
bool log_open(log_reader *reader, const char *path, bool is_new, const log_mark *start,
              problem *why);
read_result log_next(log_reader *reader, example *next, problem *why);
void log_close(log_reader *reader);

/* How many bytes of the open file have been read, before unpacking. */
uint64_t log_offset(const log_reader *reader);

/* The place after the latest row, or the file's end once that has been reached. */
log_mark log_place(const log_reader *reader);

/* They do not change once a file has been opened. */
const columns *log_first_columns(const log_reader *reader);

/* The open file's. */
const columns *log_open_columns(const log_reader *reader);

/* Reads a whole file without splitting it, and fails unless its text still comes to `end`. */
bool log_pass_over(const char *path, text_mark end, problem *why);

/* Checks a later file's columns against the first's, unless it can be read only once. A file must
 * have been opened before. */
bool log_check(const log_reader *reader, const char *path, problem *why);

#endif
