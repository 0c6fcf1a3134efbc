/* Fits a log that may lack its label, its header or both to the columns of a trained model. */
#ifndef CLI_LOGS_FIT_H
#define CLI_LOGS_FIT_H

#include <stdbool.h>

#include <stepwell/table.h>

#include "common/problem.h"
#include "logs/columns.h"

/* As columns_match, but the result has no label. `table` is the model's. */
bool columns_fit(source *input, const columns *trained, sw_table *table, columns *fitted,
                 problem *why);

#endif
