/* stepwell tune: finds the I/O settings that suit the swap folder.
 *
 * It varies one setting at a time. A disk's speed drifts, so the candidates take turns, and the
 * value in force stays unless another is clearly better. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "subcommands/subcommands.h"
#include "subcommands/tune/trial.h"
#include "terminal/json.h"

enum {
    DEFAULT_SECONDS = 30,
    ROUNDS = 5,
    MOST_CANDIDATES = 5,
    PLANNED_CANDIDATES = 11, /* Over all settings, from their defaults. */
};

static const double clear_gain = 1.05;

typedef struct knob {
    const char *name;
    bool is_number;
    const char *values[MOST_CANDIDATES]; /* Up to a NULL. */
} knob;

enum {
    ENGINE,
    BLOCK_SIZE,
    QUEUE_DEPTH,
    KNOBS,
};

static const knob knobs[KNOBS] = {
    [ENGINE] = {"aio_engine", false, {"io_uring", "libaio", "threads"}},
    [BLOCK_SIZE] = {"aio_block_size", true, {"131072", "524288", "1048576", "4194304"}},
    [QUEUE_DEPTH] = {"aio_queue_depth", true, {"32", "128", "256", "1024"}},
};

typedef struct candidate {
    phrase values[KNOBS];
    size_t rounds;
    double rates[PATTERNS][ROUNDS];
} candidate;

typedef struct search {
    sw_settings *settings;
    trial_ground ground;
    double seconds;
    candidate best;
    json_t *trials;
} search;

static int compare_rates(const void *a, const void *b) {
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median_rate(candidate of, pattern kind) {
    qsort(of.rates[kind], of.rounds, sizeof(double), compare_rates);
    return (of.rates[kind][of.rounds / 2] + of.rates[kind][(of.rounds - 1) / 2]) / 2;
}

/* Tensors need the long transfers and tables the short ones, so each pattern counts the same. */
static double score(const candidate *of) {
    double product = 1;
    for (pattern kind = 0; kind < PATTERNS; kind++)
        product *= median_rate(*of, kind);
    return pow(product, 1.0 / PATTERNS);
}

static json_t *describe(const candidate *of) {
    json_t *settings = json_object();
    for (size_t i = 0; i < KNOBS; i++) {
        const char *text = of->values[i].text;
        json_object_set_new(settings, knobs[i].name,
                            knobs[i].is_number ? count_value(strtoull(text, NULL, 10))
                                               : text_value(text));
    }
    const field fields[] = {
        {"settings", settings},
        {"write_bytes_per_second", count_value((uint64_t)median_rate(*of, LONG_WRITES))},
        {"read_bytes_per_second", count_value((uint64_t)median_rate(*of, LONG_READS))},
        {"random_reads_per_second",
         count_value((uint64_t)(median_rate(*of, SHORT_READS) / SHORT_READ_BYTES))},
    };
    return object_of(fields, COUNT_OF(fields));
}

/* A candidate that cannot start here, or within the budget, gets no round. */
static bool run_round(search *self, candidate *tried, problem *why) {
    for (size_t i = 0; i < KNOBS; i++)
        if (!succeeded(sw_settings_set(self->settings, knobs[i].name, tried->values[i].text), why))
            return false;
    sw_context *context;
    sw_status status = sw_context_create(self->settings, &context);
    if (status == SW_ERROR_UNAVAILABLE || status == SW_ERROR_BUDGET)
        return true;
    double rates[PATTERNS];
    bool measured = succeeded(status, why) && trial_run(&self->ground, context, rates, why);
    sw_context_close(context);
    for (pattern kind = 0; measured && kind < PATTERNS; kind++)
        tried->rates[kind][tried->rounds] = rates[kind];
    tried->rounds += measured;
    return measured;
}

/* The first is the best so far. `in_use` is what its value amounts to. */
static size_t list_candidates(const search *self, size_t varied, const char *in_use,
                              candidate *list) {
    size_t count = 1;
    list[0] = self->best;
    list[0].rounds = 0;
    for (const char *const *value = knobs[varied].values; *value; value++) {
        if (strcmp(*value, in_use) == 0)
            continue;
        list[count] = list[0];
        snprintf(list[count++].values[varied].text, sizeof(phrase), "%s", *value);
    }
    return count;
}

static bool vary(search *self, size_t varied, const char *in_use, problem *why) {
    candidate list[MOST_CANDIDATES];
    size_t count = list_candidates(self, varied, in_use, list);
    double deadline = self->seconds * (double)(varied + 1) / KNOBS;
    for (size_t round = 0; round < ROUNDS; round++) {
        if (round > 0 && progress_seconds(&self->ground.meter) > deadline)
            break;
        for (size_t i = 0; i < count; i++)
            if (!run_round(self, &list[(i + round) % count], why))
                return false;
    }
    if (list[0].rounds == 0)
        return failure(why, "%s", sw_last_error());
    double to_beat = score(&list[0]) * clear_gain;
    self->best = list[0];
    for (size_t i = 0; i < count; i++) {
        if (list[i].rounds == 0)
            continue;
        json_array_append_new(self->trials, describe(&list[i]));
        if (score(&list[i]) > to_beat) {
            to_beat = score(&list[i]);
            self->best = list[i];
        }
    }
    return true;
}

/* Notes the settings in force, and lays the file out with them. `engine` is static. */
static bool begin(search *self, const char **engine, problem *why) {
    sw_context *context = NULL;
    sw_context_stats stats = {.size = sizeof stats};
    bool ready = succeeded(sw_settings_set(self->settings, "enable_aio", "true"), why) &&
                 succeeded(sw_context_create(self->settings, &context), why) &&
                 succeeded(sw_context_get_stats(context, &stats), why);
    for (size_t i = 0; ready && i < KNOBS; i++) {
        const char *value;
        ready = succeeded(sw_context_get_setting(context, knobs[i].name, &value), why);
        snprintf(self->best.values[i].text, sizeof(phrase), "%s", ready ? value : "");
    }
    double turn_seconds = 0.8 * self->seconds / (PLANNED_CANDIDATES * ROUNDS * PATTERNS);
    ready = ready && trial_ground_open(&self->ground, context, self->seconds, turn_seconds, why);
    sw_context_close(context);
    *engine = stats.io_engine;
    /* Each further context would only repeat this one's warnings. */
    return ready && succeeded(sw_settings_set_logger(self->settings, NULL, NULL), why);
}

static json_t *find_best(search *self, problem *why) {
    const char *engine;
    if (!begin(self, &engine, why) ||
        (strcmp(engine, "plugin") != 0 && !vary(self, ENGINE, engine, why)) ||
        !vary(self, BLOCK_SIZE, self->best.values[BLOCK_SIZE].text, why) ||
        !vary(self, QUEUE_DEPTH, self->best.values[QUEUE_DEPTH].text, why))
        return NULL;
    json_t *findings = describe(&self->best);
    json_object_set_new(findings, "offload_path", text_value(self->ground.folder));
    json_object_set_new(findings, "direct_io", json_boolean(self->ground.direct));
    json_object_set_new(findings, "seconds", real_value(progress_seconds(&self->ground.meter)));
    json_object_set(findings, "trials", self->trials);
    return findings;
}

static void print_ini(const search *self, const json_t *findings) {
    printf("# The best I/O settings for %s, by stepwell tune.\n", quoted(self->ground.folder).text);
    printf("# Each second, %s: %s written, %s read, or %s random reads.\n",
           self->ground.direct ? "with direct I/O" : "through the page cache",
           size_text(count_of(findings, "write_bytes_per_second")).text,
           size_text(count_of(findings, "read_bytes_per_second")).text,
           count_text(count_of(findings, "random_reads_per_second")).text);
    for (size_t i = 0; i < KNOBS; i++)
        printf("%s = %s\n", knobs[i].name, self->best.values[i].text);
}

void run_tune(arguments *given, problem *why) {
    bool json = false;
    search self = {.settings = given->settings, .seconds = DEFAULT_SECONDS};
    const flag flags[] = {
        {"--seconds", "X", "about how long to measure (default: 30)", .positive = &self.seconds},
        {"--json", NULL, "print the settings and every trial as one JSON object", .present = &json},
    };
    const syntax grammar = {
        .usage = "stepwell tune [FLAGS] > FILE.ini",
        .description =
            "Measures the swap folder (--offload-path), and prints the best I/O settings as an\n"
            "INI file for --config. It writes to a nameless file of up to 1 GiB, many times over.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
    };
    if (!flags_parse(&grammar, given, why))
        return;
    self.trials = json_array();
    json_t *findings = find_best(&self, why);
    trial_ground_close(&self.ground);
    json_decref(self.trials);
    if (findings && json) {
        print_json(findings, why);
    } else if (findings) {
        print_ini(&self, findings);
        json_decref(findings);
    }
}
