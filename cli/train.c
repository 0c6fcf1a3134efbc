/* stepwell train: streams click logs through a factorization machine, and reports on the run. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stepwell/stepwell.h>

#include "commands.h"
#include "feed.h"
#include "json.h"
#include "metrics.h"
#include "model.h"
#include "progress.h"
#include "text.h"

enum {
    DEFAULT_DIM = 8,
    MAX_DIM = 4096,
    DEFAULT_BATCH_ROWS = 256,
    DEFAULT_BATCH_BYTES = 6 * 1024 * 1024,
};

typedef struct train_options {
    feed_plan plan;
    model_options model;
    bool json;
} train_options;

typedef struct train_result {
    uint64_t examples;
    metrics training; /* Over the first epoch: in later ones the model has seen every row. */
    metrics test;
    double seconds;
    char digest[17];
    sw_table_stats table;
    sw_context_stats context;
    uint64_t peak_rss_bytes; /* 0 if unknown. */
} train_result;

/* Batches lie outside the budget, so a default one ends early rather than grow with the log's width
 * or the rows' size. A cell takes two floats for each factor, and some bytes in each queued batch.
 */
static void size_batches(feed_plan *plan, uint64_t dim) {
    plan->batch_cells = SW_MAX_BATCH - MAX_COLUMNS;
    if (plan->batch_rows > 0)
        return;
    plan->batch_rows = DEFAULT_BATCH_ROWS;
    plan->batch_cells = DEFAULT_BATCH_BYTES / (2 * sizeof(float) * dim + 112);
}

static bool parse_options(arguments *given, train_options *options, problem *why) {
    *options = (train_options){
        .plan = {.epochs = 1, .reading.decimal = DECIMAL_AUTO},
        .model = {.dim = DEFAULT_DIM, .permit_filter_value = 1},
    };
    feed_plan *plan = &options->plan;
    column_flags *chosen = &plan->reading.columns;
    model_options *shape = &options->model;
    const flag flags[] = {
        {"--label", "COLUMN", "the column of 0 and 1, or -1 and 1 (default: the first)",
         .text = &chosen->label},
        {"--ignore", "COLUMNS", "columns to leave out", .text = &chosen->ignore},
        {"--numeric", "COLUMNS", "columns of numbers, bucketed as floor(ln(x)^2) above 2",
         .text = &chosen->numeric},
        {"--decimal", "MARK",
         "point or comma (default: auto, which is a point, or either between semicolons)",
         .choice = &plan->reading.decimal, .choices = decimal_marks},
        {"--test", "FILE", "a log to score after training", .text = &plan->test_path},
        {"--dim", "N", "factors for each key; 0 gives logistic regression (default: 8)",
         .integer = &shape->dim, .most = MAX_DIM},
        {"--batch", "N", "rows for each update (default: 256, or as many as fit in 6 MiB)",
         .integer = &plan->batch_rows, .least = 1, .most = INT32_MAX},
        {"--epochs", "N", "passes over the data (default: 1)", .integer = &plan->epochs, .least = 1,
         .most = INT32_MAX},
        {"--optimizer", "NAME", "adagrad (the default), rowwise-adagrad, adam, ftrl or sgd",
         .choice = &shape->optimizer, .choices = model_optimizers},
        {"--lr", "X", "the learning rate (default: one that suits the optimizer)",
         .positive = &shape->lr},
        {"--seed", "N", "decides the rows' first values (default: 0)", .integer = &shape->seed,
         .most = UINT64_MAX},
        {"--permit-filter-value", "N", "a key gets a row once it has occurred N times (default: 1)",
         .integer = &shape->permit_filter_value, .least = 1, .most = SW_MAX_FILTER_VALUE},
        {"--evict-filter-value", "N",
         "a row expires after N batches without its key (default: 0, never)",
         .integer = &shape->evict_filter_value, .most = SW_MAX_FILTER_VALUE},
        {"--json", NULL, "print the result as one JSON object", .present = &options->json},
    };
    const syntax grammar = {
        .usage = "stepwell train DATA... [FLAGS]",
        .description =
            "Trains a factorization machine on click logs, with every cell a key of one table.\n"
            "DATA is CSV or TSV, plain or gzip, with or without a header; '-' is standard input.\n"
            "COLUMNS are names, numbers from 1 or ranges such as 2-14, separated by commas.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .takes_operands = true,
    };
    if (!flags_parse(&grammar, given, why))
        return false;
    size_batches(plan, shape->dim);
    plan->paths = given->words;
    plan->path_count = given->count;
    return given->count > 0 ||
           misuse(why, "train needs a log, or '-' for standard input; usage: %s", grammar.usage);
}

static bool use_batch(model *machine, const delivery *current, const feed_plan *plan,
                      train_result *result, problem *why) {
    const batch *examples = &current->examples;
    const float *scores;
    if (current->epoch == plan->epochs) {
        if (!model_score(machine, examples, &scores, why))
            return false;
        metrics_add(&result->test, scores, examples->labels, examples->rows);
        return true;
    }
    if (!model_train(machine, examples, &scores, why))
        return false;
    if (current->epoch == 0)
        metrics_add(&result->training, scores, examples->labels, examples->rows);
    result->examples += examples->rows;
    return true;
}

/* Three things overlap: the feed parses later batches, the disk fetches the next batch's rows, and
 * the model works on this one. */
static bool use_all_batches(model *machine, feed *supply, const feed_plan *plan,
                            train_result *result, problem *why) {
    progress meter = progress_start();
    const delivery *current;
    if (!feed_take(supply, &current, why))
        return false;
    while (current->examples.rows > 0) {
        const delivery *next;
        if (!feed_take(supply, &next, why))
            return false;
        if (!model_prefetch(machine, &next->examples, next->epoch < plan->epochs, why) ||
            !use_batch(machine, current, plan, result, why))
            return false;
        progress_update(&meter, result->examples + result->test.rows, current->share);
        feed_release(supply);
        current = next;
    }
    result->seconds = progress_seconds(&meter);
    progress_finish(&meter, result->examples + result->test.rows);
    return true;
}

/* getrusage would not do: its peak includes that of the process which started this one. */
static uint64_t measure_peak_rss(void) {
    static const char field[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return 0;
    uint64_t kib = 0;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, field, strlen(field)) == 0)
            kib = strtoull(line + strlen(field), NULL, 10);
    fclose(status);
    return kib * 1024;
}

static bool take_stock(sw_context *context, sw_table *table, train_result *result, problem *why) {
    uint64_t digest;
    result->table.size = sizeof result->table;
    result->context.size = sizeof result->context;
    if (!succeeded(sw_table_digest(table, &digest), why) ||
        !succeeded(sw_table_get_stats(table, &result->table), why) ||
        !succeeded(sw_context_get_stats(context, &result->context), why))
        return false;
    snprintf(result->digest, sizeof result->digest, "%016" PRIx64, digest);
    result->peak_rss_bytes = measure_peak_rss();
    return true;
}

static json_t *result_as_json(const train_result *result) {
    const sw_context_stats *context = &result->context;
    const struct {
        const char *name;
        json_t *value;
    } fields[] = {
        {"examples", count_value(result->examples)},
        {"keys", count_value(result->table.rows)},
        {"auc", real_value(metrics_auc(&result->training))},
        {"log_loss", real_value(metrics_log_loss(&result->training))},
        {"test_examples", count_value(result->test.rows)},
        {"test_auc", real_value(metrics_auc(&result->test))},
        {"test_log_loss", real_value(metrics_log_loss(&result->test))},
        {"seconds", real_value(result->seconds)},
        {"table_bytes", count_value(result->table.table_bytes)},
        {"host_budget_bytes", count_value(context->host_budget_bytes)},
        {"host_peak_bytes", count_value(context->host_peak_bytes)},
        {"disk_peak_bytes", count_value(context->disk_peak_bytes)},
        {"peak_rss_bytes",
         result->peak_rss_bytes > 0 ? count_value(result->peak_rss_bytes) : json_null()},
        {"bytes_read", count_value(context->bytes_read)},
        {"bytes_written", count_value(context->bytes_written)},
        {"stall_seconds", real_value(context->stall_seconds)},
        {"io_engine", text_value(context->io_engine)},
        {"isa", text_value(context->isa)},
        {"digest", text_value(result->digest)},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_object_set_new(object, fields[i].name, fields[i].value);
    return object;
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

static void print_summary(const train_result *result) {
    const sw_context_stats *context = &result->context;
    double rate = (double)(result->examples + result->test.rows) / result->seconds;
    printf("examples  %s in %.2f s, %s rows a second\n", count_text(result->examples).text,
           result->seconds, count_text((uint64_t)rate).text);
    print_quality("training", &result->training, ", each scored before it was trained on");
    if (result->test.rows > 0)
        print_quality("test", &result->test, "");
    printf("table     %s keys, %s\n", count_text(result->table.rows).text,
           size_text(result->table.table_bytes).text);
    printf("memory    peak %s of a budget of %s", size_text(context->host_peak_bytes).text,
           size_text(context->host_budget_bytes).text);
    if (result->peak_rss_bytes > 0)
        printf("; the whole process peaked at %s", size_text(result->peak_rss_bytes).text);
    printf("\ndisk      peak %s\n", size_text(context->disk_peak_bytes).text);
    printf("digest    %s\n", result->digest);
}

void train_command(arguments *given, problem *why) {
    train_options options;
    if (!parse_options(given, &options, why))
        return;
    feed *supply = NULL;
    sw_context *context = NULL;
    model *machine = NULL;
    train_result result = {0};
    bool trained = feed_start(&options.plan, &supply, why) &&
                   succeeded(sw_context_create(given->settings, &context), why) &&
                   model_create(context, &options.model, &machine, why) &&
                   use_all_batches(machine, supply, &options.plan, &result, why) &&
                   take_stock(context, model_table(machine), &result, why);
    feed_stop(supply);
    model_close(machine);
    sw_context_close(context);

    if (trained && options.json)
        print_json(result_as_json(&result), why);
    else if (trained)
        print_summary(&result);
    metrics_free(&result.training);
    metrics_free(&result.test);
}
