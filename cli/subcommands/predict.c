/* stepwell predict: prints a saved model's probability of a click for each row of a log. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <stepwell/stepwell.h>

#include "common/arithmetic.h"
#include "common/text.h"
#include "logs/feed.h"
#include "model/model.h"
#include "model/saved.h"
#include "subcommands/subcommands.h"
#include "terminal/output.h"
#include "terminal/progress.h"

static const size_t as_trained = SIZE_MAX;

static bool parse_options(arguments *given, feed_plan *plan, problem *why) {
    *plan = (feed_plan){.epochs = 1, .reading.decimal = as_trained};
    const flag flags[] = {
        {"--decimal", "MARK", "point, comma or auto (default: as the model was trained)",
         .choice = &plan->reading.decimal, .choices = decimal_marks},
    };
    const syntax grammar = {
        .usage = "stepwell predict CHECKPOINT DATA... [FLAGS]",
        .description =
            "Prints one probability for each row of the logs, in order; '-' is standard input.\n"
            "CHECKPOINT is a folder from 'train --save', or a .safetensors file converted from "
            "one.\n"
            "The columns are those that the model was trained on; the label may be absent.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .operands = "a checkpoint and a log",
        .least_operands = 2,
        .most_operands = SIZE_MAX,
    };
    if (!flags_parse(&grammar, given, why))
        return false;
    plan->paths = given->words + 1;
    plan->path_count = given->count - 1;
    return true;
}

static size_t trained_decimal(const saved_run *saved) {
    for (size_t i = 0; decimal_marks[i]; i++)
        if (strcmp(text_of(saved->flags, "--decimal"), decimal_marks[i]) == 0)
            return i;
    return DECIMAL_AUTO;
}

static bool load(sw_context *context, const char *path, saved_run *saved, model **machine,
                 feed_plan *plan, problem *why) {
    sw_checkpoint *checkpoint;
    if (!succeeded(sw_checkpoint_open(context, path, SW_FORMAT_AUTO, &checkpoint), why) ||
        !saved_read(checkpoint, path, saved, why))
        return false;
    const model_options shape = {.dim = saved->dim, .permit_filter_value = 1, .only_scores = true};
    if (!model_create(context, &shape, machine, why) || !saved_restore_model(saved, *machine, why))
        return false;
    feed_size_batches(plan, 0, saved->dim);
    plan->reading.saved_columns = &saved->map;
    plan->reading.scoring_table = model_table(*machine);
    if (plan->reading.decimal == as_trained)
        plan->reading.decimal = trained_decimal(saved);
    return true;
}

/* Nine digits are as many as the logit has. False at a failed write, which main reports. */
static bool print_probabilities(const float *scores, size_t count) {
    for (size_t i = 0; i < count; i++)
        printf("%.9g\n", sigmoid(scores[i]));
    return !output_has_failed();
}

static void predict_all(model *machine, feed *supply, problem *why) {
    /* A bar would run through the results. */
    bool shows_progress = !isatty(STDOUT_FILENO);
    progress meter = progress_start(NULL);
    const delivery *current;
    const delivery *coming;
    while (feed_take(supply, &current, &coming, why)) {
        const batch *examples = &current->examples;
        if (examples->rows == 0) {
            if (feed_ended_well(supply, NULL, why) && meter.has_reported)
                progress_finish(&meter);
            return;
        }
        const float *scores;
        if (!model_prefetch(machine, &coming->examples, false, why) ||
            !model_score(machine, examples, &scores, why) ||
            !print_probabilities(scores, examples->rows))
            break;
        if (shows_progress)
            progress_update(&meter, meter.amount + examples->rows, current->share);
    }
    progress_erase(&meter);
}

void run_predict(arguments *given, problem *why) {
    feed_plan plan;
    if (!parse_options(given, &plan, why))
        return;
    sw_context *context = NULL;
    saved_run saved = {0};
    model *machine = NULL;
    feed *supply = NULL;
    if (feed_check_plan(&plan, why) &&
        succeeded(sw_context_create(given->settings, &context), why) &&
        load(context, given->words[0], &saved, &machine, &plan, why) &&
        feed_start(&plan, &supply, why))
        predict_all(machine, supply, why);
    feed_stop(supply);
    model_close(machine);
    saved_close(&saved);
    sw_context_close(context);
}
