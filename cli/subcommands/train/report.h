/* The result of train, as text or JSON. */
#ifndef CLI_SUBCOMMANDS_TRAIN_REPORT_H
#define CLI_SUBCOMMANDS_TRAIN_REPORT_H

#include <stdbool.h>
#include <stdint.h>

#include <stepwell/stepwell.h>

#include "common/problem.h"
#include "common/text.h"
#include "logs/columns.h"
#include "model/metrics.h"
#include "terminal/json.h"

typedef struct report {
    uint64_t examples;
    uint64_t resumed_examples; /* Of those, the ones that a checkpoint had been trained on. */
    const metrics *training;
    metrics test;
    double seconds;

    /* From report_take_stock. */
    phrase label;
    size_t categories, numbers;
    char digest[17];
    sw_table_stats table;
    sw_context_stats context;
    uint64_t process_peak_bytes; /* 0 if unknown. */
} report;

bool report_take_stock(sw_context *context, sw_table *table, const columns *map, report *result,
                       problem *why);
json_t *report_as_json(const report *result);
void report_print(const report *result);

#endif
