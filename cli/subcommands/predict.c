/* stepwell predict: prints a saved model's probability for each row of a log. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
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

static bool seems_a_checkpoint(const char *path) {
    struct stat status;
    return has_checkpoint_ending(path) || (stat(path, &status) == 0 && S_ISDIR(status.st_mode));
}

static bool check_order(const char *first, const char *last, problem *why) {
    return seems_a_checkpoint(first) || !seems_a_checkpoint(last) ||
           misuse(why, "the checkpoint comes before the logs: stepwell predict %s %s", last, first);
}

static bool parse_options(arguments *given, feed_plan *plan, problem *why) {
    *plan = (feed_plan){.epochs = 1, .reading.decimal = as_trained};
    const flag flags[] = {
        {"--keep", "COLUMNS", "print CSV, with these columns of each row before its probability",
         .text = &plan->reading.keep},
        {"--decimal", "MARK", "point, comma or auto (default: as the model was trained)",
         .choice = &plan->reading.decimal, .choices = decimal_marks},
    };
    const syntax grammar = {
        .usage = "stepwell predict CHECKPOINT DATA... [FLAGS]",
        .description =
            "Prints each row's probability of the label 1, in order; '-' is standard input.\n"
            "CHECKPOINT is a folder from 'train --save', or a file converted from one.\n"
            "The columns are those that the model was trained on; the label may be absent.\n"
            "To write a file, redirect the output: stepwell predict model new.csv > FILE",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .operands = "a checkpoint and a log",
        .least_operands = 2,
        .most_operands = SIZE_MAX,
        .prints_data = true,
    };
    if (!flags_parse(&grammar, given, why))
        return false;
    plan->paths = given->words + 1;
    plan->path_count = given->count - 1;
    if (plan->reading.keep && plan->reading.keep[0] == '\0')
        return misuse(why, "--keep needs a column");
    return check_order(given->words[0], given->words[given->count - 1], why);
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
static bool print_probabilities(const delivery *scored, const float *scores) {
    const char *kept = scored->kept.text;
    for (size_t i = 0; i < scored->examples.rows; i++) {
        if (kept) {
            fputs(kept, stdout);
            kept += strlen(kept) + 1;
        }
        printf("%.9g\n", sigmoid(scores[i]));
    }
    return !output_has_failed();
}

static void predict_all(model *machine, feed *supply, problem *why) {
    /* A bar would run through the results. */
    bool shows_progress = !isatty(STDOUT_FILENO);
    progress meter = progress_start(NULL);
    const delivery *current;
    const delivery *coming;
    for (bool is_first = true; feed_take(supply, &current, &coming, why); is_first = false) {
        const batch *examples = &current->examples;
        if (examples->rows == 0) {
            if (feed_ended_well(supply, NULL, why) && meter.has_reported)
                progress_finish(&meter);
            return;
        }
        if (is_first && feed_kept_names(supply))
            printf("%sprobability\n", feed_kept_names(supply));
        const float *scores;
        if (!model_prefetch(machine, &coming->examples, false, why) ||
            !model_score(machine, examples, &scores, why) || !print_probabilities(current, scores))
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
