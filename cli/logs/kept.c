#include "logs/kept.h"

#include <stdlib.h>
#include <string.h>

#include <csv.h>

#include "common/allocate.h"

static void add_cell(kept_text *kept, cell value) {
    size_t room = 2 * value.length + sizeof "\"\",";
    if (kept->length + room > kept->capacity) {
        kept->capacity = 2 * kept->length + room;
        kept->text = reallocate(kept->text, kept->capacity, 1);
    }
    char *end = kept->text + kept->length;
    if (strpbrk(value.text, ",\"\r\n")) {
        kept->length += csv_write(end, room, value.text, value.length);
    } else {
        memcpy(end, value.text, value.length);
        kept->length += value.length;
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
