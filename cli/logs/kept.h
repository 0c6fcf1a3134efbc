/* The cells that --keep copies from a log to the output, written as CSV in which text stays text.
 */
#ifndef CLI_LOGS_KEPT_H
#define CLI_LOGS_KEPT_H

#include <stddef.h>

#include "logs/columns.h"

/* For each row, its cells with a comma after each, and then a zero. Starts as zeros. */
typedef struct kept_text {
    char *text;
    size_t length, capacity;
} kept_text;

/* An empty list adds nothing. */
void kept_add_row(kept_text *kept, const row *cells, const column_list *chosen);
void kept_free(kept_text *kept);

#endif
