#include "logs/feed.h"

#include <math.h>
#include <stdlib.h>

#include "common/allocate.h"
#include "common/relay.h"
#include "logs/source.h"

enum {
    DELIVERIES = 6,
    DEFAULT_BATCH_ROWS = 256,
    DEFAULT_BATCH_BYTES = 6 * 1024 * 1024,
    KEPT_BYTES = 64 * 1024, /* As much ends a batch, which changes no score. */
};

struct feed {
    const feed_plan *plan;
    double total_bytes; /* NaN when an input is a pipe. */
    relay ring;
    delivery deliveries[DELIVERIES];

    /* The taking thread's. */
    const delivery *coming;
    batch_indexer late_indexer;

    /* The reading thread's. */
    log_reader *reader;
    batch_indexer indexer;
    uint64_t finished_bytes;
    feed_place place;
    kept_text kept_names;
    bool has_checked_inputs;
    bool met_bad_row;
    problem why;
};

/* Batches lie outside the budget, so a default one ends early rather than grow with the log's width
 * or the rows' size. A cell takes two floats for each factor, and some bytes in each queued batch.
 */
void feed_size_batches(feed_plan *plan, uint64_t rows, uint64_t dim) {
    plan->batch_rows = rows > 0 ? rows : DEFAULT_BATCH_ROWS;
    plan->batch_cells = rows > 0 ? SW_MAX_BATCH - MAX_COLUMNS
                                 : DEFAULT_BATCH_BYTES / (2 * sizeof(float) * dim + 112);
}

/* Input number `index` of the plan. The test file comes last. */
static const char *input_path(const feed_plan *plan, size_t index) {
    return index < plan->path_count ? plan->paths[index] : plan->test_path;
}

static size_t input_count(const feed_plan *plan) {
    return plan->path_count + (plan->test_path != NULL);
}

typedef struct extent {
    double total_bytes;
    uint64_t skipped_bytes; /* Of the passes over a file that lie before the start. */
} extent;

static bool measure_inputs(const feed_plan *plan, extent *measured, problem *why) {
    bool reads_standard_input = false;
    *measured = (extent){0};
    for (size_t i = 0; i < input_count(plan); i++) {
        const char *path = input_path(plan, i);
        uint64_t passes = i < plan->path_count ? plan->epochs : 1;
        source_facts facts;
        if (!source_examine(path, &facts, why))
            return false;
        if (passes > 1 && !facts.can_reopen)
            return misuse(why,
                          "--epochs must read %s again, but it can be read only once; save it to a "
                          "file and name that",
                          source_name(path));
        if (is_standard_input(path) && reads_standard_input)
            return misuse(why, "'-' is given twice, but standard input can be read only once");
        reads_standard_input |= is_standard_input(path);
        measured->total_bytes += facts.bytes > 0 ? (double)passes * (double)facts.bytes : NAN;
        if (i < plan->path_count)
            measured->skipped_bytes += (plan->start.epoch + (i < plan->start.input)) * facts.bytes;
    }
    return true;
}

bool feed_check_plan(const feed_plan *plan, problem *why) {
    extent measured;
    return measure_inputs(plan, &measured, why);
}

/* A test file with the wrong columns should not come to light after hours of training. */
static bool check_other_inputs(feed *supply) {
    supply->has_checked_inputs = true;
    for (size_t i = 1; i < input_count(supply->plan); i++)
        if (!log_check(supply->reader, input_path(supply->plan, i), &supply->why))
            return false;
    return true;
}

static delivery *in_hand(feed *supply) {
    return &supply->deliveries[supply->ring.filling];
}

/* Hands over the batch in hand and waits for an empty one. False once the feed is being stopped.
 * Either thread may be the slower, so the one with time to spare indexes the batch. */
static bool deliver(feed *supply, uint64_t epoch) {
    delivery *full = in_hand(supply);
    if (relay_is_ahead(&supply->ring))
        batch_index(&full->examples, &supply->indexer, supply->plan->keeps_repeats);
    full->epoch = epoch;
    full->next = supply->place;
    full->share =
        (double)(supply->finished_bytes + log_offset(supply->reader)) / supply->total_bytes;
    if (full->share > 1)
        full->share = 1;
    if (!relay_pass(&supply->ring))
        return false;
    batch_clear(&in_hand(supply)->examples);
    in_hand(supply)->kept.length = 0;
    return true;
}

static bool is_full(const delivery *next, const feed_plan *plan) {
    return next->examples.rows == plan->batch_rows || next->examples.cells >= plan->batch_cells ||
           next->kept.length >= KEPT_BYTES;
}

static bool read_rows(feed *supply) {
    const columns *map = log_open_columns(supply->reader);
    if (supply->place.input == 0 && head_has_header(&map->layout))
        kept_add_row(&supply->kept_names, &map->layout.header, &map->kept);
    example next;
    read_result result;
    while ((result = log_next(supply->reader, &next, &supply->why)) == READ_ROW) {
        delivery *filling = in_hand(supply);
        batch_add(&filling->examples, &next);
        if (map->kept.count > 0)
            kept_add_row(&filling->kept, next.cells, &map->kept);
        if (!is_full(filling, supply->plan))
            continue;
        supply->place.within = log_place(supply->reader);
        if (!deliver(supply, supply->place.epoch))
            return false;
    }
    supply->met_bad_row = result == READ_FAILED;
    return result == READ_END;
}

/* Reads on from the place to the end of its file, and moves it to the start of the next. */
static bool read_input(feed *supply) {
    const feed_plan *plan = supply->plan;
    feed_place *place = &supply->place;
    bool is_test = place->input == plan->path_count;
    if (!log_open(supply->reader, input_path(plan, place->input), place->epoch == 0 || is_test,
                  &place->within, &supply->why) ||
        (!supply->has_checked_inputs && !check_other_inputs(supply)) || !read_rows(supply))
        return false;
    if (plan->ends && place->epoch == 0)
        plan->ends[place->input] = log_place(supply->reader).text;
    supply->finished_bytes += log_offset(supply->reader);
    log_close(supply->reader);
    *place = (feed_place){.epoch = place->epoch, .input = place->input + 1};
    return true;
}

static bool deliver_rest(feed *supply, uint64_t epoch) {
    return in_hand(supply)->examples.rows == 0 || deliver(supply, epoch);
}

/* Batches run on from one file into the next, so splitting a log changes no result. */
static bool read_epoch(feed *supply) {
    while (supply->place.input < supply->plan->path_count)
        if (!read_input(supply))
            return false;
    uint64_t epoch = supply->place.epoch;
    supply->place = (feed_place){.epoch = epoch + 1};
    return deliver_rest(supply, epoch);
}

static bool pass_over_inputs_behind(feed *supply) {
    const feed_plan *plan = supply->plan;
    for (size_t i = 0; i < plan->path_count && is_behind(i, &plan->start); i++)
        if (!log_pass_over(plan->paths[i], plan->ends[i], &supply->why))
            return false;
    return true;
}

static void read_all(void *user) {
    feed *supply = user;
    const feed_plan *plan = supply->plan;
    bool going = pass_over_inputs_behind(supply);
    while (going && supply->place.epoch < plan->epochs)
        going = read_epoch(supply);
    if (going && plan->test_path) {
        supply->place.input = plan->path_count;
        if (read_input(supply))
            deliver_rest(supply, plan->epochs);
    }
    if (!supply->ring.stopping) {
        batch_clear(&in_hand(supply)->examples);
        in_hand(supply)->epoch = supply->place.epoch;
        relay_pass(&supply->ring);
    }
}

bool feed_start(const feed_plan *plan, feed **started, problem *why) {
    extent measured;
    if (!measure_inputs(plan, &measured, why))
        return false;
    feed *supply = allocate(1, sizeof *supply);
    supply->plan = plan;
    supply->total_bytes = measured.total_bytes;
    supply->finished_bytes = measured.skipped_bytes;
    supply->place = plan->start;
    supply->reader = log_reader_create(&plan->reading);
    *started = supply;
    return relay_start(&supply->ring, DELIVERIES, read_all, supply, why);
}

static bool take_coming(feed *supply, problem *why) {
    size_t slot;
    if (!relay_take(&supply->ring, &slot, why))
        return false;
    delivery *taken = &supply->deliveries[slot];
    if (taken->examples.distinct == 0)
        batch_index(&taken->examples, &supply->late_indexer, supply->plan->keeps_repeats);
    supply->coming = taken;
    return true;
}

/* Ctrl-C also ends the program that writes to a pipe, so what came after an interrupt may be a row
 * cut short, or a false end. */
bool feed_take(feed *supply, const delivery **current, const delivery **coming, problem *why) {
    if (supply->coming)
        relay_release(&supply->ring);
    else if (!take_coming(supply, why))
        return false;
    *current = supply->coming;
    if ((*current)->examples.rows > 0 && !take_coming(supply, why))
        return false;
    *coming = supply->coming;
    return relay_may_go_on(why);
}

bool feed_ended_well(const feed *supply, size_t *faulty, problem *why) {
    if (supply->why.exit_status == 0)
        return true;
    if (supply->met_bad_row && faulty)
        *faulty = supply->place.input;
    *why = supply->why;
    return false;
}

const columns *feed_columns(const feed *supply) {
    return log_first_columns(supply->reader);
}

const char *feed_kept_names(const feed *supply) {
    return supply->kept_names.text;
}

void feed_stop(feed *supply) {
    if (!supply)
        return;
    relay_stop(&supply->ring);
    for (size_t i = 0; i < DELIVERIES; i++) {
        batch_free(&supply->deliveries[i].examples);
        kept_free(&supply->deliveries[i].kept);
    }
    kept_free(&supply->kept_names);
    batch_indexer_free(&supply->indexer);
    batch_indexer_free(&supply->late_indexer);
    log_reader_free(supply->reader);
    free(supply);
}
