#include "feed.h"

#include <math.h>
#include <stdlib.h>

#include "allocate.h"
#include "log/source.h"
#include "relay.h"

enum {
    DELIVERIES = 6
};

struct feed {
    const feed_plan *plan;
    double total_bytes; /* NaN when an input is a pipe. */
    relay ring;
    delivery deliveries[DELIVERIES];

    /* The reading thread's. */
    log_reader *reader;
    batch_indexer indexer;
    uint64_t finished_bytes;
    problem why;
};

/* Input number `index` of the plan. The test file comes last. */
static const char *input_path(const feed_plan *plan, size_t index) {
    return index < plan->path_count ? plan->paths[index] : plan->test_path;
}

static size_t input_count(const feed_plan *plan) {
    return plan->path_count + (plan->test_path != NULL);
}

/* Finds out before any training whether every input can be read as often as the plan asks. */
static bool measure_inputs(const feed_plan *plan, double *total_bytes, problem *why) {
    bool reads_standard_input = false;
    *total_bytes = 0;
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
        *total_bytes += facts.bytes > 0 ? (double)passes * (double)facts.bytes : NAN;
    }
    return true;
}

/* A test file with the wrong columns should not come to light after hours of training. */
static bool check_other_inputs(feed *supply) {
    for (size_t i = 1; i < input_count(supply->plan); i++)
        if (!log_check(supply->reader, input_path(supply->plan, i), &supply->why))
            return false;
    return true;
}

static delivery *in_hand(feed *supply) {
    return &supply->deliveries[supply->ring.filling];
}

/* Hands over the batch in hand and waits for an empty one. False once the feed is being stopped. */
static bool deliver(feed *supply, uint64_t epoch) {
    delivery *full = in_hand(supply);
    batch_index(&full->examples, &supply->indexer);
    full->epoch = epoch;
    full->share =
        (double)(supply->finished_bytes + log_offset(supply->reader)) / supply->total_bytes;
    if (full->share > 1)
        full->share = 1;
    if (!relay_pass(&supply->ring))
        return false;
    batch_clear(&in_hand(supply)->examples);
    return true;
}

static bool is_full(const batch *examples, const feed_plan *plan) {
    return examples->rows == plan->batch_rows || examples->cells >= plan->batch_cells;
}

static bool read_input(feed *supply, size_t index, uint64_t epoch) {
    bool is_new = epoch == 0 || index == supply->plan->path_count;
    if (!log_open(supply->reader, input_path(supply->plan, index), is_new, &supply->why))
        return false;
    if (epoch == 0 && index == 0 && !check_other_inputs(supply))
        return false;
    example next;
    read_result result;
    while ((result = log_next(supply->reader, &next, &supply->why)) == READ_ROW) {
        batch *examples = &in_hand(supply)->examples;
        batch_add(examples, &next);
        if (is_full(examples, supply->plan) && !deliver(supply, epoch))
            return false;
    }
    supply->finished_bytes += log_offset(supply->reader);
    log_close(supply->reader);
    return result == READ_END;
}

/* Batches run on from one file into the next, so splitting a log changes no result. */
static bool read_pass(feed *supply, size_t first, size_t end, uint64_t epoch) {
    for (size_t i = first; i < end; i++)
        if (!read_input(supply, i, epoch))
            return false;
    return in_hand(supply)->examples.rows == 0 || deliver(supply, epoch);
}

static void read_all(void *user) {
    feed *supply = user;
    const feed_plan *plan = supply->plan;
    bool going = true;
    for (uint64_t epoch = 0; going && epoch < plan->epochs; epoch++)
        going = read_pass(supply, 0, plan->path_count, epoch);
    if (going)
        read_pass(supply, plan->path_count, input_count(plan), plan->epochs);
    if (!supply->ring.stopping) {
        batch_clear(&in_hand(supply)->examples);
        relay_pass(&supply->ring);
    }
}

bool feed_start(const feed_plan *plan, feed **started, problem *why) {
    double total_bytes;
    if (!measure_inputs(plan, &total_bytes, why))
        return false;
    feed *supply = allocate(1, sizeof *supply);
    supply->plan = plan;
    supply->total_bytes = total_bytes;
    supply->reader = log_reader_create(&plan->reading);
    *started = supply;
    return relay_start(&supply->ring, DELIVERIES, read_all, supply, why);
}

bool feed_take(feed *supply, const delivery **taken, problem *why) {
    size_t slot;
    if (!relay_take(&supply->ring, &slot, why))
        return false;
    *taken = &supply->deliveries[slot];
    if ((*taken)->examples.rows > 0 || supply->why.exit_status == 0)
        return true;
    *why = supply->why;
    return false;
}

void feed_release(feed *supply) {
    relay_release(&supply->ring);
}

void feed_stop(feed *supply) {
    if (!supply)
        return;
    relay_stop(&supply->ring);
    for (size_t i = 0; i < DELIVERIES; i++)
        batch_free(&supply->deliveries[i].examples);
    batch_indexer_free(&supply->indexer);
    log_reader_free(supply->reader);
    free(supply);
}
