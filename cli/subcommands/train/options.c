#include "subcommands/train/options.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"

enum {
    DEFAULT_DIM = 8
};

static bool is_missing(const char *path) {
    return access(path, F_OK) != 0 && errno == ENOENT;
}

static bool check_saving(const train_options *options, problem *why) {
    if (options->save_path)
        return options->save_path[0] != '\0' || misuse(why, "--save needs a folder's name");
    return (!options->resume && options->save_every == 0) ||
           misuse(why, "%s needs --save, with the checkpoint's folder",
                  options->resume ? "--resume" : "--save-every");
}

/* A missing file without a folder or an ending may be a column that has lost its flag or comma. */
static bool check_paths(const feed_plan *plan, problem *why) {
    for (size_t i = 1; i < plan->path_count; i++) {
        const char *path = plan->paths[i];
        if (!strpbrk(path, "./") && !is_standard_input(path) && is_missing(path))
            return failure_at(why, path, 0,
                              "there is no such file; if it is a column, put --label before it, or "
                              "list it as in --numeric 'age,unit price'");
    }
    const char *test = plan->test_path;
    return !test || test[strspn(test, "0123456789.%")] != '\0' || !is_missing(test) ||
           misuse(why,
                  "--test takes a file of rows set aside for testing, not %s; split the log first",
                  quoted(test).text);
}

bool train_options_parse(arguments *given, train_options *options, problem *why) {
    *options = (train_options){
        .plan = {.epochs = 1, .reading.decimal = DECIMAL_AUTO},
        .model = {.dim = DEFAULT_DIM, .permit_filter_value = 1},
    };
    feed_plan *plan = &options->plan;
    column_flags *chosen = &plan->reading.columns;
    model_options *shape = &options->model;
    const flag flags[] = {
        {"--label", "COLUMN",
         "the column to predict: 1 or 0, 1 or -1, yes or no, true or false (default: the first)",
         .text = &chosen->label},
        {"--ignore", "COLUMNS", "columns to leave out", .text = &chosen->ignore},
        {"--numeric", "COLUMNS", "columns of numbers, bucketed as floor(ln(x)^2) above 2",
         .text = &chosen->numeric},
        {"--decimal", "MARK",
         "point or comma (default: auto, which is a point, or either between semicolons)",
         .choice = &plan->reading.decimal, .choices = decimal_marks},
        {"--test", "FILE", "a log with labels, to score after training", .text = &plan->test_path},
        {"--dim", "N", "factors for each key, up to 4096; 0 gives logistic regression (default: 8)",
         .integer = &shape->dim, .most = MAX_DIM},
        {"--batch", "N", "rows for each update (default: 256, or fewer if they pass 6 MiB)",
         .integer = &options->batch, .least = 1, .most = INT32_MAX},
        {"--epochs", "N",
         "passes over the data, in the same order; several need files, not pipes (default: 1)",
         .integer = &plan->epochs, .least = 1, .most = INT32_MAX},
        {"--optimizer", "NAME", "adagrad (the default), rowwise_adagrad, adam, ftrl or sgd",
         .choice = &shape->optimizer, .choices = model_optimizers},
        {"--lr", "X",
         "the factors' learning rate, a third of the weights' (default: 0.03; for rowwise_adagrad "
         "0.025, adam 0.002, sgd 0.001)",
         .positive = &shape->lr},
        {"--seed", "N", "decides the keys' first values (default: 0)", .integer = &shape->seed,
         .most = UINT64_MAX},
        {"--permit-filter-value", "N", "a key is stored once it has occurred N times (default: 1)",
         .integer = &shape->permit_filter_value, .least = 1, .most = SW_MAX_FILTER_VALUE},
        {"--evict-filter-value", "N",
         "a key expires after N batches without it (default: 0, never)",
         .integer = &shape->evict_filter_value, .most = SW_MAX_FILTER_VALUE},
        {"--save", "DIR", "a folder to save the model in, at the end and on Ctrl-C",
         .text = &options->save_path},
        {"--save-every", "BATCHES", "also save what has changed, this often",
         .integer = &options->save_every, .least = 1, .most = INT64_MAX},
        {"--resume", NULL, "go on from the run in --save's folder, or start afresh if it has none",
         .present = &options->resume},
        {"--json", NULL, "print the result as one JSON object", .present = &options->json},
    };
    const syntax grammar = {
        .usage = "stepwell train DATA... [FLAGS]",
        .description =
            "Trains a factorization machine to predict one column of click logs from the others.\n"
            "DATA is CSV or TSV, plain or gzip, with or without a header; '-' is standard input.\n"
            "COLUMNS are names, numbers from 1 or ranges such as 2-14, separated by commas.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .operands = "a log, or '-' for standard input",
        .least_operands = 1,
        .most_operands = SIZE_MAX,
    };
    if (!flags_parse(&grammar, given, why))
        return false;
    feed_size_batches(plan, options->batch, shape->dim);
    plan->keeps_repeats = model_counts_repeats(shape);
    plan->paths = given->words;
    plan->path_count = given->count;
    return check_saving(options, why) && check_paths(plan, why);
}
