#include "subcommands/train/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

/* getrusage would not do: its peak includes that of the process which started this one. */
static uint64_t measure_process_peak(void) {
    static const char title[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return 0;
    uint64_t kib = 0;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, title, strlen(title)) == 0)
            kib = strtoull(line + strlen(title), NULL, 10);
    fclose(status);
    return kib * 1024;
}

bool report_take_stock(sw_context *context, sw_table *table, const columns *map, report *result,
                       problem *why) {
    result->label = head_column_text(&map->layout, map->label);
    for (size_t i = 0; i < map->feature_count; i++)
        result->numbers += map->features[i].numeric;
    result->categories = map->feature_count - result->numbers;
    uint64_t digest;
    result->table.size = sizeof result->table;
    result->context.size = sizeof result->context;
    if (!succeeded(sw_table_digest(table, &digest), why) ||
        !succeeded(sw_table_get_stats(table, &result->table), why) ||
        !succeeded(sw_context_get_stats(context, &result->context), why))
        return false;
    snprintf(result->digest, sizeof result->digest, "%016" PRIx64, digest);
    result->process_peak_bytes = measure_process_peak();
    return true;
}

json_t *report_as_json(const report *result) {
    const sw_context_stats *context = &result->context;
    const field fields[] = {
        {"examples", count_value(result->examples)},
        {"resumed_examples", count_value(result->resumed_examples)},
        {"keys", count_value(result->table.rows)},
        {"auc", real_value(metrics_auc(result->training))},
        {"log_loss", real_value(metrics_log_loss(result->training))},
        {"test_examples", count_value(result->test.rows)},
        {"test_auc", real_value(metrics_auc(&result->test))},
        {"test_log_loss", real_value(metrics_log_loss(&result->test))},
        {"seconds", real_value(result->seconds)},
        {"table_bytes", count_value(result->table.table_bytes)},
        {"host_budget_bytes", count_value(context->host_budget_bytes)},
        {"host_peak_bytes", count_value(context->host_peak_bytes)},
        {"disk_peak_bytes", count_value(context->disk_peak_bytes)},
        {"process_peak_bytes",
         result->process_peak_bytes > 0 ? count_value(result->process_peak_bytes) : json_null()},
        {"bytes_read", count_value(context->bytes_read)},
        {"bytes_written", count_value(context->bytes_written)},
        {"stall_seconds", real_value(context->stall_seconds)},
        {"io_engine", text_value(context->io_engine)},
        {"isa", text_value(context->isa)},
        {"digest", text_value(result->digest)},
    };
    return object_of(fields, COUNT_OF(fields));
}

static void print_quality(const char *title, const metrics *tally, const char *rows_meant) {
    double auc = metrics_auc(tally);
    if (isnan(auc))
        printf("%-10sno AUC, since all labels are the same; ", title);
    else
        printf("%-10sAUC %.4f, ", title, auc);
    printf("log loss %.4f (%s rows%s)\n", metrics_log_loss(tally), count_text(tally->rows).text,
           rows_meant);
}

/* What the best constant guess scores, which a model must beat. */
static void print_baseline(const metrics *tally) {
    double share = metrics_positive_share(tally);
    if (share > 0 && share < 1)
        printf("baseline  AUC 0.5000, log loss %.4f (guessing %.3g%% for every row)\n",
               -share * log(share) - (1 - share) * log(1 - share), 100 * share);
}

void report_print(const report *result) {
    const sw_context_stats *context = &result->context;
    uint64_t trained = result->examples - result->resumed_examples;
    double rate = (double)(trained + result->test.rows) / result->seconds;
    printf("label     %s, from %zu categorical and %zu numeric column%s\n", result->label.text,
           result->categories, result->numbers, plural(result->numbers));
    printf("examples  %s", count_text(result->examples).text);
    if (result->resumed_examples > 0)
        printf(": %s resumed and %s new", count_text(result->resumed_examples).text,
               count_text(trained).text);
    printf(" in %.2f s, %s rows a second\n", result->seconds, count_text((uint64_t)rate).text);
    print_quality("training", result->training, ", each scored before it was trained on");
    if (result->test.rows > 0)
        print_quality("test", &result->test, "");
    print_baseline(result->test.rows > 0 ? &result->test : result->training);
    printf("table     %s keys, %s\n", count_text(result->table.rows).text,
           size_text(result->table.table_bytes).text);
    printf("memory    reserved at most %s of a budget of %s",
           size_text(context->host_peak_bytes).text, size_text(context->host_budget_bytes).text);
    if (result->process_peak_bytes > 0)
        printf("; the whole process used at most %s", size_text(result->process_peak_bytes).text);
    printf("\ndisk      peak %s\n", size_text(context->disk_peak_bytes).text);
    printf("digest    %s\n", result->digest);
}
