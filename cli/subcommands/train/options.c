#include "subcommands/train/options.h"

#include "common/text.h"

enum {
    DEFAULT_DIM = 8
};

static bool check_saving(const train_options *options, problem *why) {
    if (options->save_path)
        return options->save_path[0] != '\0' || misuse(why, "--save needs a folder's name");
    return (!options->resume && options->save_every == 0) ||
           misuse(why, "%s needs --save, with the checkpoint's folder",
                  options->resume ? "--resume" : "--save-every");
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
         .integer = &options->batch, .least = 1, .most = INT32_MAX},
        {"--epochs", "N", "passes over the data (default: 1)", .integer = &plan->epochs, .least = 1,
         .most = INT32_MAX},
        {"--optimizer", "NAME", "adagrad (the default), rowwise-adagrad, adam, ftrl or sgd",
         .choice = &shape->optimizer, .choices = model_optimizers},
        {"--lr", "X",
         "the factors' learning rate, a third of the weights' (default: suits the optimizer)",
         .positive = &shape->lr},
        {"--seed", "N", "decides the rows' first values (default: 0)", .integer = &shape->seed,
         .most = UINT64_MAX},
        {"--permit-filter-value", "N", "a key gets a row once it has occurred N times (default: 1)",
         .integer = &shape->permit_filter_value, .least = 1, .most = SW_MAX_FILTER_VALUE},
        {"--evict-filter-value", "N",
         "a row expires after N batches without its key (default: 0, never)",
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
            "Trains a factorization machine on click logs, with every cell a key of one table.\n"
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
    return check_saving(options, why);
}
