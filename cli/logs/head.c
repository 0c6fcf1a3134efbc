/* Only rows above the data are ever skipped. A row that may be data is left to be read as data, so
 * that a fault in it is reported rather than dropped. */
#include "logs/head.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

/* The first rows, as one separator would split them. */
typedef struct preview {
    char separator;
    row rows[PREVIEW_ROWS];
    size_t count;
    size_t width;   /* The width with most support, or 0 if no row has two cells. */
    size_t support; /* A point for each row of that width, and another if it has a label. */
} preview;

bool is_usual_label_name(const char *name) {
    static const char *const names[] = {"label", "click", "clicked", "is_click", "target"};
    return is_one_of(name, names, COUNT_OF(names));
}

size_t head_find_name(const head *layout, const char *name, size_t start) {
    for (size_t column = start; column < layout->header.count; column++)
        if (strcasecmp(row_cell(&layout->header, column).text, name) == 0)
            return column;
    return NO_COLUMN;
}

phrase head_column_text(const head *layout, size_t column) {
    cell name = row_cell(&layout->header, column);
    phrase result;
    if (name.length > 0)
        snprintf(result.text, sizeof result.text, "column %zu (%.200s)", column + 1,
                 quoted(name.text).text);
    else
        snprintf(result.text, sizeof result.text, "column %zu", column + 1);
    return result;
}

static bool is_number(cell value) {
    double number;
    return cell_number(value, DECIMAL_AUTO, &number);
}

/* Whether this could be a label, be it a bad one, and could not be a column's name. */
static bool is_value(cell value) {
    int label;
    return is_number(value) || cell_is_missing_number(value) ||
           cell_label(value, DECIMAL_AUTO, &label) || strcasecmp(value.text, "inf") == 0;
}

static void choose_width(preview *view) {
    size_t points[PREVIEW_ROWS];
    for (size_t i = 0; i < view->count; i++)
        points[i] = 1 + (row_find_label(&view->rows[i]) != NO_COLUMN);
    for (size_t i = 0; i < view->count; i++) {
        size_t width = view->rows[i].count;
        size_t support = 0;
        for (size_t j = 0; j < view->count; j++)
            support += view->rows[j].count == width ? points[j] : 0;
        if (width > 1 && support > view->support) {
            view->width = width;
            view->support = support;
        }
    }
}

/* Keeps the rows before a failure, and returns whether there was none. */
static bool take_preview(source *input, char separator, preview *view, problem *why) {
    *view = (preview){.separator = separator};
    row_reader reader;
    rows_start(&reader, input, separator, true);
    read_result result = READ_ROW;
    while (view->count < PREVIEW_ROWS && (result = rows_next(&reader, why)) == READ_ROW)
        view->rows[view->count++] = row_copy(&reader.current);
    rows_finish(&reader);
    choose_width(view);
    return result != READ_FAILED;
}

static void free_preview(preview *view) {
    for (size_t i = 0; i < view->count; i++)
        row_free(&view->rows[i]);
}

/* Takes the separator under which the rows agree best. If none splits them, a failure to parse is
 * the likeliest cause. */
static bool choose_separator(source *input, const head_hint *hint, char *separator, problem *why) {
    size_t best_rank = 0;
    uint64_t first_line = 0;
    problem parse_failure = {0};
    for (const char *candidate = "\t;,"; *candidate; candidate++) {
        preview view;
        take_preview(input, *candidate, &view, &parse_failure);
        size_t rank = view.support * (MAX_COLUMNS + 1) + view.width;
        if (rank > best_rank) {
            best_rank = rank;
            *separator = *candidate;
        }
        first_line = view.count > 0 ? view.rows[0].line : 0;
        free_preview(&view);
    }
    if (best_rank > 0)
        return true;
    if (parse_failure.exit_status != 0) {
        *why = parse_failure;
        return false;
    }
    if (first_line == 0)
        return failure_at(why, input->name, 1, "the file is empty; check the step that wrote it");
    *separator = ',';
    return hint->may_have_one_column ||
           failure_at(why, input->name, first_line,
                      "found only one column; a log needs a label and other columns, separated by "
                      "commas, tabs or semicolons");
}

/* The width without the empty columns that trailing separators make. */
static size_t used_width(const preview *view) {
    size_t used = 0;
    for (size_t i = 0; i < view->count; i++)
        for (size_t column = used; column < view->width; column++)
            if (row_cell(&view->rows[i], column).length > 0)
                used = column + 1;
    return used;
}

static bool same_but_for_digits(const char *a, const char *b) {
    while (*a && *b) {
        if (isdigit((unsigned char)*a) && isdigit((unsigned char)*b)) {
            a += strspn(a, "0123456789");
            b += strspn(b, "0123456789");
        } else if (*a++ != *b++) {
            return false;
        }
    }
    return *a == *b;
}

static bool is_like_cells_below(const preview *view, size_t index, size_t column) {
    cell value = row_cell(&view->rows[index], column);
    if (value.length == 0)
        return false;
    if (is_number(value))
        return true;
    for (size_t i = index + 1; i < view->count; i++)
        if (same_but_for_digits(value.text, row_cell(&view->rows[i], column).text))
            return true;
    return false;
}

static bool looks_like_data(const preview *view, size_t index, const head_hint *hint) {
    if (is_value(row_cell(&view->rows[index], hint->label_column)))
        return true;
    size_t alike = 0;
    for (size_t column = 0; column < view->width; column++)
        alike += is_like_cells_below(view, index, column);
    return 2 * alike >= used_width(view);
}

/* pandas heads unnamed columns 0, 1, 2 and so on. A short run of those could well be data. */
static bool numbers_its_columns(const row *cells) {
    double number;
    for (size_t i = 0; i < cells->count; i++)
        if (!cell_number(row_cell(cells, i), DECIMAL_POINT, &number) || number != (double)i)
            return false;
    return cells->count >= 5;
}

static bool names_the_label(const row *cells, const head_hint *hint) {
    for (size_t i = 0; hint->label_name && i < cells->count; i++)
        if (strcasecmp(row_cell(cells, i).text, hint->label_name) == 0)
            return true;
    const char *name = row_cell(cells, hint->label_column).text;
    return is_usual_label_name(name) || strcasecmp(name, "y") == 0;
}

static row_role role_of(const preview *view, size_t index, const head_hint *hint) {
    const row *cells = &view->rows[index];
    size_t filled = row_filled_cells(cells);
    if (numbers_its_columns(cells))
        return ROLE_HEADER;
    row_role recognised = hint->recognise ? hint->recognise(hint->user, cells) : ROLE_UNKNOWN;
    if (recognised != ROLE_UNKNOWN)
        return recognised;
    if (filled > 1 && !is_number(row_cell(cells, hint->label_column)) &&
        names_the_label(cells, hint))
        return ROLE_HEADER;
    if (cells->count != view->width)
        return ROLE_TITLE;
    if (looks_like_data(view, index, hint))
        return ROLE_DATA;
    return 2 * filled > used_width(view) ? ROLE_HEADER : ROLE_TITLE;
}

/* Above a header anything is a title. Right above the data only a lone phrase is: more may be a
 * damaged row. */
static size_t count_lone_phrases(const preview *view, size_t limit) {
    size_t count = 0;
    while (count < limit && row_filled_cells(&view->rows[count]) == 1 &&
           !is_value(row_cell(&view->rows[count], 0)))
        count++;
    return count;
}

static void divide_rows(const preview *view, const head_hint *hint, head *found) {
    size_t titles = 0;
    row_role role = ROLE_TITLE;
    while (titles < view->count && (role = role_of(view, titles, hint)) == ROLE_TITLE)
        titles++;
    found->width = view->width;
    if (role == ROLE_HEADER) {
        found->header = row_copy(&view->rows[titles]);
        found->width = found->header.count;
    } else {
        titles = count_lone_phrases(view, titles);
    }
    found->title_line = titles > 0 ? view->rows[titles - 1].line : 0;
    found->rows_to_skip = titles + (role == ROLE_HEADER);
}

void head_visit_data(source *input, const head *layout, void (*visit)(void *user, const row *cells),
                     void *user) {
    row_reader reader;
    problem later;
    rows_start(&reader, input, layout->separator, true);
    for (size_t i = 0; i < PREVIEW_ROWS && rows_next(&reader, &later) == READ_ROW; i++)
        if (i >= layout->rows_to_skip && reader.current.count == layout->width)
            visit(user, &reader.current);
    rows_finish(&reader);
}

bool head_find(source *input, const head_hint *hint, head *found, problem *why) {
    *found = (head){.name = input->name};
    if (!choose_separator(input, hint, &found->separator, why))
        return false;
    preview view;
    bool parsed = take_preview(input, found->separator, &view, why);
    if (view.width == 0)
        view.width = 1;
    if (parsed)
        divide_rows(&view, hint, found);
    free_preview(&view);
    return parsed;
}
