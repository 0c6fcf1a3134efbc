/* libcsv is given one line at a time. That turns its callbacks into one row a call, tells which
 * line a row is on, and stops an endless row before it takes any more memory. */
#include "logs/rows.h"

#include <stdlib.h>
#include <string.h>

#include <stepwell/table.h>

#include "common/allocate.h"
#include "common/arithmetic.h"
#include "common/relay.h"
#include "common/text.h"

enum {
    LENIENT = CSV_REPALL_NL,
    STRICT = LENIENT | CSV_STRICT | CSV_STRICT_FINI,
    PARSER_GROWTH_BYTES = 64 * 1024,
};

size_t row_filled_cells(const row *cells) {
    size_t filled = 0;
    for (size_t i = 0; i < cells->count; i++)
        filled += row_cell(cells, i).length > 0;
    return filled;
}

size_t row_find_label(const row *cells) {
    int label;
    for (size_t i = 0; i < cells->count; i++)
        if (cell_label(row_cell(cells, i), DECIMAL_AUTO, &label))
            return i;
    return NO_COLUMN;
}

row row_copy(const row *original) {
    size_t bytes = original->starts[original->count];
    row copy = *original;
    copy.text = memcpy(allocate(bytes, 1), original->text, bytes);
    copy.starts = memcpy(allocate(copy.count + 1, sizeof *copy.starts), original->starts,
                         (copy.count + 1) * sizeof *copy.starts);
    return copy;
}

void row_free(row *copy) {
    free(copy->text);
    free(copy->starts);
    *copy = (row){0};
}

/* Gives the next cell its place in the text, and its zero. */
static void end_cell(row *cells, size_t length) {
    uint32_t *start = &cells->starts[cells->count++];
    start[1] = start[0] + (uint32_t)length + 1;
    cells->text[start[1] - 1] = '\0';
}

/* libcsv trims only outside quotes. A cell past the limit is counted, for the caller to refuse. */
__attribute__((noinline)) static void add_any_cell(row *cells, cell value) {
    if (cells->count >= MAX_COLUMNS) {
        cells->count++;
        return;
    }
    value = cell_trimmed(value);
    memcpy(cells->text + cells->starts[cells->count], value.text, value.length);
    end_cell(cells, value.length);
}

/* A cell lies at the start of libcsv's buffer, so a short one can be copied as a fixed length. */
static void add_cell(void *bytes, size_t length, void *user) {
    row *cells = &((row_reader *)user)->current;
    const char *text = bytes;
    if (cells->count >= MAX_COLUMNS || length > SHORT_CELL_BYTES ||
        (length > 0 && (text[0] == ' ' || text[length - 1] == ' '))) {
        add_any_cell(cells, (cell){text, length});
        return;
    }
    memcpy(cells->text + cells->starts[cells->count], text, SHORT_CELL_BYTES);
    end_cell(cells, length);
}

static void end_row(int terminator, void *user) {
    (void)terminator;
    ((row_reader *)user)->row_ended = true;
}

void rows_start(row_reader *reader, source *input, char separator, bool peeking) {
    *reader = (row_reader){.input = input, .peeking = peeking, .line = 1};
    reader->current.text = reallocate(NULL, MAX_ROW_BYTES + SHORT_CELL_BYTES, 1);
    reader->current.starts = allocate(MAX_COLUMNS + 1, sizeof(uint32_t));
    csv_init(&reader->parser, STRICT);
    csv_set_delim(&reader->parser, (unsigned char)separator);
    csv_set_blk_size(&reader->parser, PARSER_GROWTH_BYTES);
}

void rows_finish(row_reader *reader) {
    csv_free(&reader->parser);
    row_free(&reader->current);
}

static bool unclosed_quote(const row_reader *reader, const char *limit, problem *why) {
    return failure_at(why, reader->input->name, reader->current.line,
                      "a quote in this row is not closed %s; close it, or write a quote that is "
                      "part of a cell as \"\" within quotes",
                      limit);
}

static bool row_too_long(const row_reader *reader, problem *why) {
    if (reader->line > reader->current.line)
        return unclosed_quote(reader, "within the limit of 1 MiB for a row", why);
    return failure_at(why, reader->input->name, reader->line,
                      "the line is longer than the limit of 1 MiB; check that the file is a log "
                      "with one row on each line");
}

/* Strictness catches a stray opening quote, which would otherwise swallow rows. A quote in the
 * middle of an unquoted cell, as in 5" disk, can mean only itself, so it is let through. */
static bool parse(row_reader *reader, const char *text, size_t length, problem *why) {
    struct csv_parser *parser = &reader->parser;
    size_t done = csv_parse(parser, text, length, add_cell, end_row, reader);
    while (done < length) {
        if (csv_error(parser) != CSV_EPARSE)
            return failure_at(why, reader->input->name, reader->line, "%s",
                              csv_strerror(csv_error(parser)));
        if (parser->quoted)
            return unclosed_quote(reader, "at the end of its cell", why);
        csv_set_opts(parser, LENIENT);
        done += csv_parse(parser, text + done, 1, add_cell, end_row, reader);
        csv_set_opts(parser, STRICT);
        done += csv_parse(parser, text + done, length - done, add_cell, end_row, reader);
    }
    return true;
}

/* A line with its end, or as much of it as the piece holds. */
typedef struct stretch {
    const char *text;
    size_t length;
    char stop; /* CR, LF, or zero where the piece ends first. */
} stretch;

static bool find_line(const row_reader *reader, stretch *line, problem *why) {
    const source *input = reader->input;
    const char *text = input->text + reader->position;
    size_t length = strcspn(text, "\r\n");
    char stop = text[length];
    *line = (stretch){text, length + (stop != '\0'), stop};
    return stop != '\0' || reader->position + length == input->length ||
           failure_at(why, input->name, reader->line,
                      "a zero byte: this is UTF-16, a damaged file or a binary format; save the "
                      "log as UTF-8 text, plain or gzip");
}

static void pass_line(row_reader *reader, stretch line) {
    text_mark *passed = &reader->passed;
    passed->bytes += line.length;
    passed->hash = scramble(passed->hash) + (uint64_t)sw_hash_key(line.text, line.length);
    reader->position += line.length;
    reader->line +=
        line.stop == '\r' || (line.stop == '\n' && !(reader->after_return && line.length == 1));
    reader->after_return = line.stop == '\r';
}

static bool parse_line(row_reader *reader, problem *why) {
    stretch line;
    if (!find_line(reader, &line, why))
        return false;
    if (reader->row_bytes + line.length - (line.stop != '\0') > MAX_ROW_BYTES)
        return row_too_long(reader, why);
    if (!parse(reader, line.text, line.length, why))
        return false;
    reader->row_bytes += line.length;
    pass_line(reader, line);
    return true;
}

static bool take_next_piece(row_reader *reader, problem *why) {
    reader->position = 0;
    return relay_may_go_on(why) && source_advance(reader->input, reader->line, why);
}

bool rows_skip(row_reader *reader, uint64_t bytes, problem *why) {
    const source *input = reader->input;
    while (reader->passed.bytes < bytes) {
        if (reader->position < input->length) {
            stretch line;
            if (!find_line(reader, &line, why))
                return false;
            pass_line(reader, line);
        } else if (input->ended) {
            break;
        } else if (!take_next_piece(reader, why)) {
            return false;
        }
    }
    reader->current.end = reader->passed;
    return true;
}

static read_result parse_last_row(row_reader *reader, problem *why) {
    if (csv_fini(&reader->parser, add_cell, end_row, reader) != 0) {
        unclosed_quote(reader, "by the end of the file", why);
        return READ_FAILED;
    }
    return reader->row_ended ? READ_ROW : READ_END;
}

static read_result parse_row(row_reader *reader, problem *why) {
    source *input = reader->input;
    reader->current.line = reader->line;
    reader->current.count = reader->row_bytes = 0;
    reader->row_ended = false;
    while (!reader->row_ended && reader->current.count <= MAX_COLUMNS) {
        if (reader->position < input->length) {
            if (!parse_line(reader, why))
                return READ_FAILED;
        } else if (input->ended) {
            return parse_last_row(reader, why);
        } else if (reader->peeking) {
            return READ_END;
        } else if (!take_next_piece(reader, why)) {
            return READ_FAILED;
        }
    }
    return READ_ROW;
}

read_result rows_next(row_reader *reader, problem *why) {
    const row *cells = &reader->current;
    read_result result;
    while ((result = parse_row(reader, why)) == READ_ROW) {
        if (cells->count > MAX_COLUMNS) {
            (void)failure_at(
                why, reader->input->name, cells->line,
                "the row has more than the limit of %s columns; remove some from the file",
                count_text(MAX_COLUMNS).text);
            return READ_FAILED;
        }
        bool has_text = cells->starts[cells->count] > cells->count;
        if (has_text)
            break;
    }
    reader->current.end = reader->passed;
    return result;
}
