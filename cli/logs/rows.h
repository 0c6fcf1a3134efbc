/* Splits a source into rows of cells, through libcsv. */
#ifndef CLI_LOGS_ROWS_H
#define CLI_LOGS_ROWS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <csv.h>

#include "common/problem.h"
#include "logs/cell.h"
#include "logs/source.h"

enum {
    MAX_ROW_BYTES = 1024 * 1024,
    MAX_COLUMNS = 4096,
    SHORT_CELL_BYTES = 16, /* This many can be read from the start of any cell in a reader's row. */
};

#define NO_COLUMN SIZE_MAX

/* A place in a source's text, and a hash of all that comes before it. Checkpoints hold marks, so
 * the way they are made must not change. */
typedef struct text_mark {
    uint64_t bytes;
    uint64_t hash;
} text_mark;

typedef struct row {
    uint64_t line; /* Where it begins, from 1. */
    text_mark end;
    size_t count;
    char *text;       /* The cells, without quotes or padding, each followed by a zero. */
    uint32_t *starts; /* count + 1 offsets into `text`. */
} row;

/* A column beyond the row's end is empty. */
static inline cell row_cell(const row *cells, size_t column) {
    if (column >= cells->count)
        return (cell){"", 0};
    uint32_t start = cells->starts[column];
    return (cell){cells->text + start, cells->starts[column + 1] - start - 1};
}

size_t row_filled_cells(const row *cells);
/* The first column that holds a label, or NO_COLUMN. */
size_t row_find_label(const row *cells);
row row_copy(const row *original);
void row_free(row *copy);

typedef enum read_result {
    READ_ROW,
    READ_END,
    READ_FAILED,
} read_result;

typedef struct row_reader {
    row current;
    source *input;
    bool peeking;
    size_t position; /* In the source's piece. */
    uint64_t line;
    text_mark passed;
    bool after_return; /* Whether the last byte was a CR, whose LF ends no further line. */
    struct csv_parser parser;
    size_t row_bytes;
    bool row_ended;
} row_reader;

/* Starts at the beginning of the source's first piece. A reader that is `peeking` ends with that
 * piece, and so leaves the source as it was. */
void rows_start(row_reader *reader, source *input, char separator, bool peeking);

/* Reads the next row that has any text into `current`. At the end, its `line` is the line after the
 * last, and its `end` the end of the text. */
read_result rows_next(row_reader *reader, problem *why);

/* Passes over whole lines, many times faster than they could be split, until `bytes` of the text
 * are behind or it ends. `current.end` then tells whether it was the text expected. */
bool rows_skip(row_reader *reader, uint64_t bytes, problem *why);

/* A reader of all zeros may be finished too. */
void rows_finish(row_reader *reader);

#endif
