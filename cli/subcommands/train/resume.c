#include "subcommands/train/resume.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

#define AFRESH "or leave out --resume to start afresh"

/* The shortest text that reads back as the same number. */
static json_t *exact_text(double number) {
    char text[32];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtod(text, NULL) == number)
            break;
    }
    return json_string(text);
}

static json_t *integer_text(uint64_t integer) {
    return json_sprintf("%" PRIu64, integer);
}

static json_t *optional_text(const char *text) {
    return text ? text_value(text) : NULL;
}

/* A default batch is the same as a given one of as many rows, unless it can end early. */
static json_t *batch_text(const train_options *options, const columns *map) {
    const feed_plan *plan = &options->plan;
    bool may_end_early = (plan->batch_rows - 1) * map->feature_count >= plan->batch_cells;
    return options->batch == 0 && may_end_early ? NULL : integer_text(plan->batch_rows);
}

json_t *resume_flags(const train_options *options, const columns *map) {
    const model_options *shape = &options->model;
    const log_options *reading = &options->plan.reading;
    const field flags[] = {
        {"--label", optional_text(reading->columns.label)},
        {"--ignore", optional_text(reading->columns.ignore)},
        {"--numeric", optional_text(reading->columns.numeric)},
        {"--decimal", json_string(decimal_marks[reading->decimal])},
        {"--dim", integer_text(shape->dim)},
        {"--batch", batch_text(options, map)},
        {"--epochs", integer_text(options->plan.epochs)},
        {"--optimizer", json_string(model_optimizers[shape->optimizer])},
        {"--lr", exact_text(model_lr(shape))},
        {"--seed", integer_text(shape->seed)},
        {"--permit-filter-value", integer_text(shape->permit_filter_value)},
        {"--evict-filter-value", integer_text(shape->evict_filter_value)},
    };
    return object_of(flags, COUNT_OF(flags));
}

/* Column flags are compared by what they choose, not by how they are written. */
static bool chooses_saved_columns(const column_flags *flags, const columns *saved) {
    columns chosen = {.layout = saved->layout};
    problem ignored;
    bool same = columns_assign(flags, &chosen, &ignored) &&
                memcmp(chosen.uses, saved->uses, saved->layout.width) == 0;
    chosen.layout = (head){0};
    columns_free(&chosen);
    return same;
}

typedef struct differences {
    const json_t *saved, *given;
    char text[MESSAGE_BYTES];
} differences;

static phrase value_text(const json_t *flags, const char *name) {
    return json_object_get(flags, name) ? quoted(text_of(flags, name)) : (phrase){"unset"};
}

static void compare(differences *found, const char *name) {
    size_t used = strlen(found->text);
    if (strcmp(text_of(found->saved, name), text_of(found->given, name)) != 0)
        snprintf(found->text + used, sizeof found->text - used, "%s%s was %s and is now %s",
                 used > 0 ? ", " : "", name, value_text(found->saved, name).text,
                 value_text(found->given, name).text);
}

static bool check_flags(const train_options *options, const saved_run *saved, problem *why) {
    static const char *const column_names[] = {"--label", "--ignore", "--numeric"};
    static const char *const other_names[] = {"--decimal",
                                              "--dim",
                                              "--batch",
                                              "--optimizer",
                                              "--lr",
                                              "--seed",
                                              "--permit-filter-value",
                                              "--evict-filter-value"};
    json_t *given = resume_flags(options, &saved->map);
    differences found = {.saved = saved->flags, .given = given};
    bool same_columns = chooses_saved_columns(&options->plan.reading.columns, &saved->map);
    for (size_t i = 0; !same_columns && i < COUNT_OF(column_names); i++)
        compare(&found, column_names[i]);
    for (size_t i = 0; i < COUNT_OF(other_names); i++)
        compare(&found, other_names[i]);
    json_decref(given);
    return (same_columns && found.text[0] == '\0') ||
           misuse(why, "the run saved in %s had other flags: %s; give the same ones, " AFRESH,
                  saved->path, found.text[0] ? found.text : "its columns differ");
}

/* Nothing in an epoch depends on how many follow it, so any number will do that is not yet past. */
static bool check_epochs(const train_options *options, const saved_run *saved,
                         const feed_place *place, problem *why) {
    uint64_t begun = place->epoch + (place->within.text.bytes > 0);
    return options->plan.epochs >= begun || misuse(why,
                                                   "the run saved in %s has reached epoch %" PRIu64
                                                   "; give --epochs that many or more, " AFRESH,
                                                   saved->path, begun);
}

static bool check_stamp(const saved_run *saved, size_t index, const char *path, file_stamp *stamp,
                        problem *why) {
    file_stamp before = *stamp;
    if (!stamp_take(path, stamp, why))
        return false;
    if (before.bytes == 0 || stamp->bytes == 0 ||
        (before.bytes == stamp->bytes && before.hash == stamp->hash))
        return true;
    char how[sizeof(phrase) * 3] = "the size is the same, but not the content";
    if (before.bytes != stamp->bytes)
        snprintf(how, sizeof how, "it had %s bytes, not %s", count_text(before.bytes).text,
                 count_text(stamp->bytes).text);
    return failure_at(
        why, path, 0,
        "this is other data than %s was for the run saved in %s: %s; give the same data, " AFRESH,
        saved_input_name(saved, index), saved->path, how);
}

static bool check_data(const feed_plan *plan, const saved_run *saved, run_state *state,
                       problem *why) {
    if (plan->path_count != state->input_count)
        return failure(why,
                       "the run saved in %s had other data: %zu file%s, not %zu, beginning with "
                       "%s; give the same data, " AFRESH,
                       saved->path, state->input_count, plural(state->input_count),
                       plan->path_count, saved_input_name(saved, 0));
    for (size_t i = 0; i < plan->path_count; i++)
        if (!check_stamp(saved, i, plan->paths[i], &state->stamps[i], why))
            return false;
    return true;
}

bool resume_check(const train_options *options, const saved_run *saved, run_state *state,
                  problem *why) {
    return check_flags(options, saved, why) && check_epochs(options, saved, &state->place, why) &&
           check_data(&options->plan, saved, state, why);
}
