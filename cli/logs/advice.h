/* Warns of a column that is read in a way from which a model gains little. */
#ifndef CLI_LOGS_ADVICE_H
#define CLI_LOGS_ADVICE_H

#include <stepwell/table.h>

#include "logs/columns.h"

/* Looks in the first rows for measured amounts, such as prices, in which every value would be a key
 * of its own. */
void advise_on_fractions(source *input, const columns *map, decimal_mark mark);

/* Looks in the first rows for categories that are not UTF-8, whose keys differ from those of the
 * same words in a log that is. */
void advise_on_encoding(source *input, const columns *map);

/* Looks in the first rows for categories that a trained table knows only in another letter case.
 * Being unknown is no sign by itself: a new day or a new session repeats an unknown value too. */
void advise_on_letter_case(source *input, const columns *map, decimal_mark mark, sw_table *table);

#endif
