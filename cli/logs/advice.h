/* Warns of a column that the flags have read in a way from which a model learns little. */
#ifndef CLI_LOGS_ADVICE_H
#define CLI_LOGS_ADVICE_H

#include "logs/columns.h"

/* Looks in the first rows for measured amounts, such as prices, in which every value would be a key
 * of its own. */
void advise_on_fractions(source *input, const columns *map, decimal_mark mark);

#endif
