#include "logs/reader.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/allocate.h"
#include "common/message.h"
#include "common/text.h"
#include "logs/advice.h"
#include "logs/fit.h"

#define NO_LABEL "is not a label, which is 1 or 0, 1 or -1, yes or no, or true or false; "

const char *const decimal_marks[] = {"point", "comma", "auto", NULL};

enum {
    KNOWN_NUMBER_BITS = 12
};

/* Most numbers in a click log are short and common, so the hashes of recent ones are kept. */
typedef struct known_number {
    uint64_t spelling; /* 0 for none. */
    uint64_t hash;
} known_number;

/* What is kept while one file is open. */
typedef struct log_file {
    source input;
    columns own; /* Unused by the first file. */
    const columns *map;
    decimal_mark mark;
    bool doubts_points; /* Whether a point may yet turn out to group thousands. */
    row_reader rows;
    uint64_t examples;
    int negative; /* How it writes the negative label: 0 or -1, or 1 until it has had one. */
    known_number known[1 << KNOWN_NUMBER_BITS];
} log_file;

struct log_reader {
    const log_options *options;
    const columns *first; /* NULL until the first file has been opened, unless they were given. */
    columns chosen;
    columns first_scored; /* The file that --keep is read against. Zeros until it is opened. */
    log_file file;
    int64_t keys[MAX_COLUMNS];
};

log_reader *log_reader_create(const log_options *options) {
    log_reader *reader = allocate(1, sizeof *reader);
    reader->options = options;
    reader->first = options->saved_columns;
    return reader;
}

void log_reader_free(log_reader *reader) {
    log_close(reader);
    columns_free(&reader->chosen);
    columns_free(&reader->first_scored);
    free(reader);
}

const columns *log_first_columns(const log_reader *reader) {
    return reader->first;
}

const columns *log_open_columns(const log_reader *reader) {
    return reader->file.map;
}

static bool match_columns(const log_reader *reader, source *input, columns *matched, problem *why) {
    const log_options *options = reader->options;
    if (!options->scoring_table)
        return columns_match(input, reader->first, matched, why);
    return columns_fit(input, reader->first, options->scoring_table, matched, why) &&
           columns_match_kept(&reader->first_scored, matched, why);
}

static bool find_columns(log_reader *reader, problem *why) {
    const log_options *options = reader->options;
    log_file *file = &reader->file;
    columns *scored = &reader->first_scored;
    if (options->scoring_table && scored->feature_count == 0) {
        file->map = scored;
        return columns_fit(&file->input, reader->first, options->scoring_table, scored, why) &&
               columns_list(&scored->layout, "--keep", options->keep, &scored->kept, why);
    }
    if (reader->first) {
        file->map = &file->own;
        return match_columns(reader, &file->input, &file->own, why);
    }
    file->map = reader->first = &reader->chosen;
    return columns_choose(&file->input, &options->columns, &reader->chosen, why);
}

static bool check_text(const source *input, text_mark found, text_mark expected, problem *why) {
    return (found.bytes == expected.bytes && found.hash == expected.hash) ||
           failure_at(why, input->name, 0,
                      "the text differs from the %s bytes that the saved run has trained on; give "
                      "--resume the same data, from its beginning, or leave it out to start afresh",
                      count_text(expected.bytes).text);
}

static bool start_rows(log_file *file, const log_mark *start, problem *why) {
    const head *layout = &file->map->layout;
    rows_start(&file->rows, &file->input, layout->separator, false);
    if (start->text.bytes > 0) {
        file->examples = 1;
        file->negative = start->negative;
        file->doubts_points = start->doubts_points;
        return rows_skip(&file->rows, start->text.bytes, why) &&
               check_text(&file->input, file->rows.current.end, start->text, why);
    }
    for (size_t i = 0; i < layout->rows_to_skip; i++)
        if (rows_next(&file->rows, why) == READ_FAILED)
            return false;
    return true;
}

bool log_open(log_reader *reader, const char *path, bool is_new, const log_mark *start,
              problem *why) {
    log_file *file = &reader->file;
    if (!source_open(&file->input, path, HEAD_BYTES, why) || !find_columns(reader, why))
        return false;
    const head *layout = &file->map->layout;
    if (is_new && layout->title_line > 0 && layout->header.count == 0)
        print_warning("%s:%" PRIu64 ": skipped as a title, though no header follows", layout->name,
                      layout->title_line);
    file->negative = 1;
    file->mark = (decimal_mark)reader->options->decimal;
    file->doubts_points = file->mark == DECIMAL_AUTO && layout->separator != ',' &&
                          (is_new || layout->separator == ';');
    if (file->mark == DECIMAL_AUTO && layout->separator != ';')
        file->mark = DECIMAL_POINT;
    if (is_new && file->map->doubts_header)
        print_warning("%s:%" PRIu64
                      ": skipped as a header, since the model knows none of its cells",
                      layout->name, layout->header.line);
    if (is_new && file->map == &reader->chosen)
        advise_on_fractions(&file->input, file->map, file->mark);
    if (is_new)
        advise_on_encoding(&file->input, file->map);
    if (is_new && reader->options->scoring_table)
        advise_on_letter_case(&file->input, file->map, file->mark, reader->options->scoring_table);
    return start_rows(file, start, why);
}

void log_close(log_reader *reader) {
    log_file *file = &reader->file;
    rows_finish(&file->rows);
    columns_free(&file->own);
    source_close(&file->input);
    *file = (log_file){0};
}

uint64_t log_offset(const log_reader *reader) {
    return reader->file.input.offset;
}

log_mark log_place(const log_reader *reader) {
    const log_file *file = &reader->file;
    return (log_mark){file->rows.current.end, file->negative, file->doubts_points};
}

bool log_pass_over(const char *path, text_mark end, problem *why) {
    source input;
    row_reader lines;
    rows_start(&lines, &input, ',', false);
    bool same = source_open(&input, path, HEAD_BYTES, why) &&
                rows_skip(&lines, end.bytes + 1, why) &&
                check_text(&input, lines.current.end, end, why);
    rows_finish(&lines);
    source_close(&input);
    return same;
}

bool log_check(const log_reader *reader, const char *path, problem *why) {
    source_facts facts;
    if (!source_examine(path, &facts, why))
        return false;
    if (!facts.can_reopen)
        return true;
    source input;
    columns matched = {0};
    bool fits =
        source_open(&input, path, HEAD_BYTES, why) && match_columns(reader, &input, &matched, why);
    columns_free(&matched);
    source_close(&input);
    return fits;
}

/* Explains what is wrong with a cell of the current row. */
static bool bad_cell(const log_file *file, size_t column, const char *fault, problem *why) {
    const row *cells = &file->rows.current;
    return failure_at(why, file->input.name, cells->line, "%s in %s %s",
                      quoted(row_cell(cells, column).text).text,
                      head_column_text(&file->map->layout, column).text, fault);
}

/* In a first row the fault is likelier the choice of the column than the cell. */
static bool bad_label(const log_file *file, problem *why) {
    size_t other = row_find_label(&file->rows.current);
    char fault[3 * sizeof(phrase)] = NO_LABEL "correct or remove the row";
    if (file->examples == 1 && other != NO_COLUMN)
        snprintf(fault, sizeof fault, NO_LABEL "name the label's column with --label: perhaps %s",
                 head_column_text(&file->map->layout, other).text);
    else if (file->examples == 1)
        snprintf(fault, sizeof fault,
                 NO_LABEL "write the labels so, or name their column with --label");
    return bad_cell(file, file->map->label, fault, why);
}

static bool read_label(log_file *file, bool *is_positive, problem *why) {
    size_t column = file->map->label;
    *is_positive = false;
    if (column == NO_COLUMN)
        return true;
    int label;
    if (!cell_label(row_cell(&file->rows.current, column), file->mark, &label))
        return bad_label(file, why);
    *is_positive = label == 1;
    if (*is_positive)
        return true;
    if (file->negative != 1 && file->negative != label)
        return bad_cell(
            file, column,
            "is a third label, since the file has both 0 and -1; use 0 and 1, or -1 and 1", why);
    file->negative = label;
    return true;
}

/* Where the decimal mark is a comma, spreadsheets separate with semicolons, and sometimes with
 * tabs. Most files with tabs come from programs, though, so those get only a warning. */
static bool settle_point(log_file *file, size_t column, problem *why) {
    point_role role = cell_point_role(row_cell(&file->rows.current, column));
    file->doubts_points = role == POINT_ABSENT;
    if (role != POINT_AMBIGUOUS)
        return true;
    if (file->mark == DECIMAL_AUTO)
        return bad_cell(file, column,
                        "is ambiguous between semicolons, where a point may group thousands; pass "
                        "'--decimal point', or save the file without thousands separators",
                        why);
    problem doubt;
    bad_cell(file, column,
             "is read with a decimal point; confirm that with '--decimal point', or save the file "
             "without thousands separators",
             &doubt);
    print_warning("%s", doubt.message);
    return true;
}

static bool is_empty(const row *cells, feature column) {
    cell value = row_cell(cells, column.column);
    return value.length == 0 || (column.numeric && cell_is_missing_number(value));
}

static bool read_number(log_file *file, feature column, uint64_t *hash, problem *why) {
    if (is_empty(&file->rows.current, column)) {
        *hash = category_hash((cell){"", 0}, file->mark);
        return true;
    }
    double number;
    if (!cell_number(row_cell(&file->rows.current, column.column), file->mark, &number))
        return bad_cell(file, column.column,
                        "is not a number; write it without units or thousands separators, leave a "
                        "missing one empty, set --decimal, or take the column out of --numeric",
                        why);
    *hash = bucket_hash(number);
    return !file->doubts_points || settle_point(file, column.column, why);
}

/* A short cell's bytes with a set bit above them, or 0 for a longer cell or a missing column. */
static uint64_t spelling_of(const row *cells, size_t column) {
    cell value = row_cell(cells, column);
    uint64_t bytes;
    if (column >= cells->count || value.length >= sizeof bytes)
        return 0;
    memcpy(&bytes, value.text, sizeof bytes);
    uint64_t end = UINT64_C(1) << 8 * value.length;
    return (le64toh(bytes) & (end - 1)) | end;
}

/* A number that has been read before has nothing left to settle about points. */
static bool hash_number(log_file *file, feature column, uint64_t *hash, problem *why) {
    uint64_t spelling = spelling_of(&file->rows.current, column.column);
    known_number *known = &file->known[spelling * GOLDEN_STEP >> (64 - KNOWN_NUMBER_BITS)];
    if (spelling == 0 || known->spelling != spelling) {
        if (!read_number(file, column, &known->hash, why))
            return false;
        known->spelling = spelling;
    }
    *hash = known->hash;
    return true;
}

/* An empty cell is a key too, except at the end of a row, so that trailing separators change
 * nothing. */
static bool read_keys(log_reader *reader, size_t *count, problem *why) {
    log_file *file = &reader->file;
    const feature *features = file->map->features;
    size_t used = file->map->feature_count;
    while (used > 0 && is_empty(&file->rows.current, features[used - 1]))
        used--;
    for (size_t i = 0; i < used; i++) {
        uint64_t hash = 0;
        if (!features[i].numeric)
            hash = category_hash(row_cell(&file->rows.current, features[i].column), file->mark);
        else if (!hash_number(file, features[i], &hash, why))
            return false;
        reader->keys[i] = feature_key(i, hash);
    }
    *count = used;
    return true;
}

static bool check_width(const log_file *file, problem *why) {
    const row *cells = &file->rows.current;
    const head *layout = &file->map->layout;
    return cells->count == layout->width ||
           failure_at(why, layout->name, cells->line, "the row has %zu column%s, but %s %zu; %s",
                      cells->count, plural(cells->count),
                      layout->header.count > 0 ? "the header has" : "other rows have",
                      layout->width,
                      cells->count > layout->width
                          ? "put quotes around a cell that holds the separator, or remove the row"
                          : "complete or remove the row");
}

/* Files joined with cat keep their headers. */
static bool repeats_header(const log_file *file) {
    const row *cells = &file->rows.current;
    const row *header = &file->map->layout.header;
    for (size_t i = 0; i < header->count; i++)
        if (strcasecmp(row_cell(cells, i).text, row_cell(header, i).text) != 0)
            return false;
    return cells->count == header->count;
}

read_result log_next(log_reader *reader, example *next, problem *why) {
    log_file *file = &reader->file;
    read_result result;
    do
        result = rows_next(&file->rows, why);
    while (result == READ_ROW && repeats_header(file));
    if (result == READ_END && file->examples == 0) {
        (void)failure_at(why, file->input.name, file->rows.current.line,
                         "the file ends without a row of data; check the step that wrote it");
        return READ_FAILED;
    }
    if (result != READ_ROW)
        return result;
    file->examples++;
    next->keys = reader->keys;
    next->cells = &file->rows.current;
    bool is_sound = check_width(file, why) && read_label(file, &next->label, why) &&
                    read_keys(reader, &next->count, why);
    return is_sound ? READ_ROW : READ_FAILED;
}
