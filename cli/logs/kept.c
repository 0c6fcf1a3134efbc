#include "logs/kept.h"

#include <stdlib.h>
#include <string.h>

#include <csv.h>

#include "common/allocate.h"

/* A spreadsheet would compute such a cell, in quotes or not. */
static bool reads_as_formula(cell value) {
    double number;
    return value.length > 0 && strchr("=+-@\t\r\n", value.text[0]) &&
           !cell_number(value, DECIMAL_AUTO, &number);
}

/* Spreadsheets may split at semicolons and tabs too, and what follows one could be a formula. */
static bool needs_quotes(cell value) {
    return strpbrk(value.text, ",;\t\"\r\n") != NULL;
}

static void add_cell(kept_text *kept, cell value) {
    size_t room = 2 * value.length + sizeof "\"'\",";
    if (kept->length + room > kept->capacity) {
        kept->capacity = 2 * kept->length + room;
        kept->text = reallocate(kept->text, kept->capacity, 1);
    }
    char *start = kept->text + kept->length;
    size_t marks = reads_as_formula(value);
    if (needs_quotes(value)) {
        kept->length += marks + csv_write(start + marks, room - marks, value.text, value.length);
        /* The apostrophe belongs inside the quotes. */
        if (marks > 0) {
            start[0] = '"';
            start[1] = '\'';
        }
    } else {
        if (marks > 0)
            start[0] = '\'';
        memcpy(start + marks, value.text, value.length);
        kept->length += marks + value.length;
    }
    kept->text[kept->length++] = ',';
}

void kept_add_row(kept_text *kept, const row *cells, const column_list *chosen) {
    for (size_t i = 0; i < chosen->count; i++)
        add_cell(kept, row_cell(cells, chosen->columns[i]));
    if (chosen->count > 0)
        kept->text[kept->length++] = '\0';
}

void kept_free(kept_text *kept) {
    free(kept->text);
}
