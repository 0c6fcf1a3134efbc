/* stepwell train: streams click logs through a factorization machine, and reports on the run. */
#include <stdlib.h>

#include <stepwell/stepwell.h>

#include "common/interrupt.h"
#include "common/message.h"
#include "common/text.h"
#include "logs/feed.h"
#include "model/model.h"
#include "model/saved.h"
#include "subcommands/subcommands.h"
#include "subcommands/train/folder.h"
#include "subcommands/train/options.h"
#include "subcommands/train/report.h"
#include "subcommands/train/resume.h"
#include "terminal/progress.h"

#define TO_RESUME "run the same command with --resume"

/* How the labels follow each other in the first epoch. Starts as zeros. */
typedef struct label_order {
    uint64_t rows, changes;
    bool latest;
} label_order;

typedef struct trainer {
    train_options options;
    sw_context *context;
    model *machine;
    feed *supply;
    run_state state;
    label_order order;
    report result;

    saved_run resumed;      /* Zeros for a fresh start. */
    bool holds_another_run; /* Whether the next save replaces another run's checkpoint. */
    bool is_unsaved;        /* Whether the state has moved on since the start or the last save. */
} trainer;

/* Starting */

static bool start_afresh(trainer *run, problem *why) {
    const feed_plan *plan = &run->options.plan;
    run_state_set_inputs(&run->state, plan->path_count);
    for (size_t i = 0; run->options.save_path && i < plan->path_count; i++)
        if (!stamp_take(plan->paths[i], &run->state.stamps[i], why))
            return false;
    return true;
}

static bool take_up(trainer *run, sw_checkpoint *checkpoint, problem *why) {
    const char *path = run->options.save_path;
    feed_plan *plan = &run->options.plan;
    if (!saved_read(checkpoint, path, &run->resumed, why) ||
        !saved_read_state(&run->resumed, &run->state, why) ||
        !resume_check(&run->options, &run->resumed, &run->state, why))
        return false;
    plan->start = run->state.place;
    plan->reading.saved_columns = &run->resumed.map;
    run->result.resumed_examples = run->state.examples;
    print_notice("resuming from %s after %s examples%s", path, count_text(run->state.examples).text,
                 plan->start.epoch == plan->epochs ? ", which is all of them" : "");
    return true;
}

static bool find_start(trainer *run, problem *why) {
    const char *path = run->options.save_path;
    sw_checkpoint *found = NULL;
    if (path && !folder_examine(run->context, path, &found, why))
        return false;
    if (found && run->options.resume)
        return take_up(run, found, why);
    run->holds_another_run = found != NULL;
    if (found)
        print_warning("%s holds a checkpoint, which stays until this run's first save replaces it; "
                      "to go on from it instead, add --resume",
                      path);
    else if (run->options.resume)
        print_notice("nothing is saved in %s yet; starting afresh", path);
    sw_checkpoint_close(found);
    return start_afresh(run, why);
}

/* The feed finds its place in the data while the model loads. */
static bool start(trainer *run, const sw_settings *settings, problem *why) {
    feed_plan *plan = &run->options.plan;
    if (!feed_check_plan(plan, why) ||
        !succeeded(sw_context_create(settings, &run->context), why) || !find_start(run, why))
        return false;
    plan->ends = run->state.ends;
    return feed_start(plan, &run->supply, why) &&
           model_create(run->context, &run->options.model, &run->machine, why) &&
           (!run->resumed.checkpoint || saved_restore_model(&run->resumed, run->machine, why));
}

/* Saving */

static bool save(trainer *run, problem *why) {
    if (!run->options.save_path || !run->is_unsaved)
        return true;
    const columns *map = feed_columns(run->supply);
    const run_to_save whole = {.state = &run->state,
                               .paths = run->options.plan.paths,
                               .flags = resume_flags(&run->options, map),
                               .map = map,
                               .machine = run->machine};
    bool saved = folder_save(run->context, run->options.save_path, &whole, why);
    json_decref(whole.flags);
    run->is_unsaved &= !saved;
    run->holds_another_run &= !saved;
    return saved;
}

/* The file must change before the run can go on, so its stamp is left out. What was trained on is
 * still compared. A run that fails is no reason to give up another run's checkpoint. */
static void save_before_bad_row(trainer *run, size_t input) {
    if (!run->options.save_path || run->holds_another_run || run->state.batches == 0)
        return;
    run->state.stamps[input] = (file_stamp){0};
    run->is_unsaved = true;
    problem why;
    if (save(run, &why))
        print_notice("%s examples are saved in %s; mend the fault below, then " TO_RESUME,
                     count_text(run->state.examples).text, run->options.save_path);
    else
        print_warning("%s", why.message);
}

static bool stop_on_request(trainer *run, problem *why) {
    const char *path = run->options.save_path;
    if (run->state.batches == 0)
        return stopped(why, "stopped before the first batch, so nothing was saved in %s", path);
    if (run->is_unsaved)
        print_notice("saving to %s; another Ctrl-C gives that up", path);
    return save(run, why) &&
           stopped(why, "stopped with %s examples saved in %s; to go on, " TO_RESUME,
                   count_text(run->state.examples).text, path);
}

/* Training */

static void note_order(label_order *order, const batch *examples) {
    for (size_t i = 0; i < examples->rows && order->changes < 2; i++) {
        order->changes += order->rows++ > 0 && examples->labels[i] != order->latest;
        order->latest = examples->labels[i];
    }
}

/* A short log can be in order by chance, and a resumed run has seen only a part. */
static void warn_if_sorted(const trainer *run) {
    const uint64_t least_rows = 100;
    if (run->order.changes == 1 && run->order.rows >= least_rows &&
        run->result.resumed_examples == 0)
        print_warning("the rows are sorted by their label, so the model leans to the last; shuffle "
                      "them, or sort them by time, and train again");
}

/* The library names the budget that would do for now, which the next batch would outgrow. */
static bool ask_for_more(uint64_t rows_read, problem *why) {
    const problem spent = *why;
    return failure(why, "%s; that is for the first %s rows of the data, so allow for the rest",
                   spent.message, count_text(rows_read).text);
}

static bool learn(trainer *run, const delivery *current, problem *why) {
    const batch *examples = &current->examples;
    run_state *state = &run->state;
    const float *scores;
    if (!model_train(run->machine, examples, &scores, why))
        return why->cause == SW_ERROR_BUDGET && current->epoch == 0 &&
               ask_for_more(state->examples + examples->rows, why);
    if (current->epoch == 0) {
        metrics_add(&state->training, scores, examples->labels, examples->rows);
        note_order(&run->order, examples);
    }
    state->batches++;
    state->examples += examples->rows;
    state->place = current->next;
    run->is_unsaved = true;
    uint64_t every = run->options.save_every;
    return every == 0 || state->batches % every != 0 || save(run, why);
}

/* The save comes before the test, so that a fault in the test file costs no training. */
static bool finish_training(trainer *run, problem *why) {
    uint64_t epochs = run->options.plan.epochs;
    run->is_unsaved |= run->state.place.epoch < epochs;
    run->state.place = (feed_place){.epoch = epochs};
    return save(run, why);
}

static bool test(trainer *run, const batch *examples, problem *why) {
    const float *scores;
    if (!model_score(run->machine, examples, &scores, why))
        return false;
    metrics_add(&run->result.test, scores, examples->labels, examples->rows);
    return true;
}

static bool check_ending(trainer *run, problem *why) {
    size_t faulty = SIZE_MAX;
    if (feed_ended_well(run->supply, &faulty, why))
        return true;
    if (faulty < run->state.input_count)
        save_before_bad_row(run, faulty);
    return false;
}

typedef enum ending {
    FINISHED,
    FAILED,
    INTERRUPTED, /* Between two batches, so the state can be saved. */
} ending;

/* Three things overlap: the feed parses later batches, the disk fetches the next batch's rows, and
 * the model works on this one. */
static ending use_all_batches(trainer *run, progress *meter, problem *why) {
    uint64_t epochs = run->options.plan.epochs;
    const delivery *current;
    const delivery *coming;
    while (feed_take(run->supply, &current, &coming, why)) {
        bool is_training = current->epoch < epochs;
        if (!is_training && !finish_training(run, why))
            return FAILED;
        if (current->examples.rows == 0)
            return check_ending(run, why) ? FINISHED : FAILED;
        if (!model_prefetch(run->machine, &coming->examples, coming->epoch < epochs, why) ||
            !(is_training ? learn(run, current, why) : test(run, &current->examples, why)))
            return FAILED;
        progress_update(meter, meter->amount + current->examples.rows, current->share);
    }
    return INTERRUPTED;
}

static bool train(trainer *run, const sw_settings *settings, problem *why) {
    if (run->options.save_path)
        interrupt_catch();
    if (!start(run, settings, why))
        return interrupt_signal() != 0 && stop_on_request(run, why);
    progress meter = progress_start(NULL);
    ending end = use_all_batches(run, &meter, why);
    if (end == FAILED)
        return false;
    if (end == FINISHED)
        interrupt_release();
    if (interrupt_signal() != 0)
        return stop_on_request(run, why);
    run->result.seconds = progress_seconds(&meter);
    progress_finish(&meter);
    warn_if_sorted(run);
    run->result.examples = run->state.examples;
    run->result.training = &run->state.training;
    return report_take_stock(run->context, model_table(run->machine), feed_columns(run->supply),
                             &run->result, why);
}

void run_train(arguments *given, problem *why) {
    trainer run = {0};
    if (!train_options_parse(given, &run.options, why))
        return;
    bool trained = train(&run, given->settings, why);
    feed_stop(run.supply);
    model_close(run.machine);
    saved_close(&run.resumed);
    sw_context_close(run.context);

    if (trained && run.options.json)
        print_json(report_as_json(&run.result), why);
    else if (trained)
        report_print(&run.result);
    run_state_free(&run.state);
    metrics_free(&run.result.test);
}
