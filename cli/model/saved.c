/* Numbers that must come back bit for bit, and names that need not be UTF-8, are arrays. The rest
 * is JSON, which is read as warily as any other file. */
#include "model/saved.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/allocate.h"
#include "common/text.h"
#include "terminal/progress.h"

#define WRITER "stepwell train"
#define TABLE "embeddings"
#define BIAS "bias"
#define BIAS_ACCUMULATOR "bias.accumulator"
#define USES "columns.uses"
#define NAMES "columns.names"
#define LOSS "training.loss"
#define HISTOGRAM "training.histogram"

enum {
    RECORD_VERSION = 1
};

void run_state_set_inputs(run_state *state, size_t count) {
    state->input_count = count;
    state->stamps = allocate(count, sizeof *state->stamps);
    state->ends = allocate(count, sizeof *state->ends);
}

void run_state_free(run_state *state) {
    metrics_free(&state->training);
    free(state->stamps);
    free(state->ends);
}

/* Writing */

static json_t *hashed_bytes(uint64_t bytes, uint64_t hash) {
    char digits[17];
    snprintf(digits, sizeof digits, "%016" PRIx64, hash);
    return json_pack("{s:o, s:s}", "bytes", count_value(bytes), "hash", digits);
}

static json_t *inputs_as_json(const run_to_save *run) {
    const run_state *state = run->state;
    json_t *list = json_array();
    for (size_t i = 0; i < state->input_count; i++) {
        json_t *input = json_pack("{s:o}", "path", text_value(run->paths[i]));
        if (state->stamps[i].bytes > 0)
            json_object_set_new(input, "file",
                                hashed_bytes(state->stamps[i].bytes, state->stamps[i].hash));
        if (is_behind(i, &state->place))
            json_object_set_new(input, "text",
                                hashed_bytes(state->ends[i].bytes, state->ends[i].hash));
        json_array_append_new(list, input);
    }
    return list;
}

static json_t *place_as_json(const feed_place *place) {
    const log_mark *within = &place->within;
    return json_pack("{s:o, s:o, s:o, s:i, s:b}", "epoch", count_value(place->epoch), "input",
                     count_value(place->input), "text",
                     hashed_bytes(within->text.bytes, within->text.hash), "negative",
                     within->negative, "doubts_points", within->doubts_points);
}

static bool list_record(sw_saver *saver, const run_to_save *run, problem *why) {
    const run_state *state = run->state;
    json_t *record = json_pack(
        "{s:s, s:i, s:O, s:o, s:o, s:o, s:o, s:o}", "writer", WRITER, "version", RECORD_VERSION,
        "flags", run->flags, "batches", count_value(state->batches), "examples",
        count_value(state->examples), "scored", count_value(state->training.rows), "place",
        place_as_json(&state->place), "inputs", inputs_as_json(run));
    char *text = write_json(record, 0);
    bool listed = text
                      ? succeeded(sw_saver_set_metadata(saver, text), why)
                      : failure(why, "the system refused the memory for the checkpoint's metadata");
    free(text);
    return listed;
}

static bool list_number(sw_saver *saver, const char *name, const double *number, problem *why) {
    return succeeded(sw_saver_add_array(saver, name, SW_FLOAT64, 0, NULL, number), why);
}

static bool list_bytes(sw_saver *saver, const char *name, const void *bytes, uint64_t count,
                       problem *why) {
    return succeeded(sw_saver_add_array(saver, name, SW_UINT8, 1, &count, bytes), why);
}

bool saved_list(sw_saver *saver, const run_to_save *run, problem *why) {
    static const uint64_t histogram_shape[] = {METRICS_BINS, 2};
    const model_bias *bias = model_bias_of(run->machine);
    const metrics *training = &run->state->training;
    const head *layout = &run->map->layout;
    const row *header = &layout->header;
    return succeeded(sw_saver_add_table(saver, TABLE, model_table(run->machine)), why) &&
           list_number(saver, BIAS, &bias->value, why) &&
           list_number(saver, BIAS_ACCUMULATOR, &bias->accumulator, why) &&
           list_bytes(saver, USES, run->map->uses, layout->width, why) &&
           (!head_has_header(layout) ||
            list_bytes(saver, NAMES, header->text, header->starts[header->count], why)) &&
           list_number(saver, LOSS, &training->loss, why) &&
           succeeded(sw_saver_add_array(saver, HISTOGRAM, SW_UINT64, 2, histogram_shape,
                                        training->histogram),
                     why) &&
           list_record(saver, run, why);
}

/* Reading */

bool has_checkpoint_ending(const char *path) {
    return ends_with(path, ".safetensors") || ends_with(path, ".ckpt");
}

static bool unsound(const saved_run *saved, const char *part, problem *why) {
    return failure_at(why, saved->path, 0,
                      "'%s' is missing from the checkpoint, or is not as train writes it; use the "
                      "folder that train saved, or a .safetensors file converted from it",
                      part);
}

static bool holds(const saved_run *saved, const char *name) {
    sw_object_info object = {.size = sizeof object};
    return sw_checkpoint_find_object(saved->checkpoint, name, &object) != SW_ERROR_ARGUMENT;
}

static bool find(const saved_run *saved, const char *name, sw_object_info *object, problem *why) {
    *object = (sw_object_info){.size = sizeof *object};
    return holds(saved, name)
               ? succeeded(sw_checkpoint_find_object(saved->checkpoint, name, object), why)
               : unsound(saved, name, why);
}

static bool read_array(const saved_run *saved, const char *name, sw_dtype dtype, void *data,
                       size_t bytes, problem *why) {
    sw_object_info array;
    if (!find(saved, name, &array, why))
        return false;
    if (array.kind != SW_OBJECT_ARRAY || array.dtype != dtype || array.bytes != bytes)
        return unsound(saved, name, why);
    return succeeded(sw_checkpoint_read_array(saved->checkpoint, name, NULL, data, bytes), why);
}

static bool read_number(const saved_run *saved, const char *name, double *number, problem *why) {
    return read_array(saved, name, SW_FLOAT64, number, sizeof *number, why);
}

/* Each name is followed by a zero, as in a row. */
static bool read_header(saved_run *saved, problem *why) {
    head *layout = &saved->map.layout;
    row *header = &layout->header;
    sw_object_info names;
    if (!find(saved, NAMES, &names, why))
        return false;
    if (names.bytes > MAX_ROW_BYTES + 1)
        return unsound(saved, NAMES, why);
    header->text = allocate(names.bytes, 1);
    header->starts = allocate(layout->width + 1, sizeof *header->starts);
    if (!read_array(saved, NAMES, SW_UINT8, header->text, names.bytes, why))
        return false;
    for (uint32_t i = 0; i < names.bytes && header->count < layout->width; i++)
        if (header->text[i] == '\0')
            header->starts[++header->count] = i + 1;
    return header->count == layout->width || unsound(saved, NAMES, why);
}

static bool read_columns(saved_run *saved, problem *why) {
    columns *map = &saved->map;
    sw_object_info uses;
    if (!find(saved, USES, &uses, why))
        return false;
    if (uses.bytes > MAX_COLUMNS)
        return unsound(saved, USES, why);
    map->layout = (head){.name = "the saved model's log", .width = uses.bytes};
    map->uses = allocate(uses.bytes, 1);
    return read_array(saved, USES, SW_UINT8, map->uses, uses.bytes, why) &&
           (columns_follow_uses(map) || unsound(saved, USES, why)) &&
           (!holds(saved, NAMES) || read_header(saved, why));
}

static bool read_dim(saved_run *saved, problem *why) {
    sw_object_info table;
    if (!find(saved, TABLE, &table, why))
        return false;
    if (table.kind != SW_OBJECT_TABLE || table.dtype != SW_FLOAT32 || table.rank != 1 ||
        table.shape[0] > 1 + MAX_DIM)
        return unsound(saved, TABLE, why);
    saved->dim = table.shape[0] - 1;
    return true;
}

/* Parsed, a text of small values takes up to eighty times its size. A record has about ten for each
 * input file. */
static bool may_be_a_record(const char *text) {
    const size_t most_values = 1 << 20;
    size_t values = 0;
    while (text && values <= most_values && (text = strpbrk(text, ",[{"))) {
        values++;
        text++;
    }
    return values > 0 && values <= most_values;
}

bool saved_read(sw_checkpoint *checkpoint, const char *path, saved_run *saved, problem *why) {
    *saved = (saved_run){.path = path, .checkpoint = checkpoint};
    sw_checkpoint_info info = {.size = sizeof info};
    if (!succeeded(sw_checkpoint_get_info(checkpoint, &info), why))
        return false;
    saved->record = may_be_a_record(info.metadata) ? json_loads(info.metadata, 0, NULL) : NULL;
    saved->flags = json_object_get(saved->record, "flags");
    if (strcmp(text_of(saved->record, "writer"), WRITER) != 0)
        return failure_at(why, path, 0,
                          "'stepwell train' did not write this checkpoint; name the folder that "
                          "'train --save' made");
    uint64_t version = count_of(saved->record, "version");
    if (version != RECORD_VERSION)
        return failure_at(why, path, 0,
                          "train's metadata has version %" PRIu64
                          ", and this release reads version %d; use a later release",
                          version, RECORD_VERSION);
    return read_dim(saved, why) && read_columns(saved, why);
}

void saved_close(saved_run *saved) {
    sw_checkpoint_close(saved->checkpoint);
    json_decref(saved->record);
    columns_free(&saved->map);
    *saved = (saved_run){0};
}

static text_mark read_hashed_bytes(const json_t *object, const char *name) {
    const json_t *value = json_object_get(object, name);
    return (text_mark){count_of(value, "bytes"), strtoull(text_of(value, "hash"), NULL, 16)};
}

static const json_t *input_record(const saved_run *saved, size_t index) {
    return json_array_get(json_object_get(saved->record, "inputs"), index);
}

const char *saved_input_name(const saved_run *saved, size_t index) {
    return source_name(text_of(input_record(saved, index), "path"));
}

bool saved_read_state(const saved_run *saved, run_state *state, problem *why) {
    const json_t *place = json_object_get(saved->record, "place");
    *state = (run_state){
        .batches = count_of(saved->record, "batches"),
        .examples = count_of(saved->record, "examples"),
        .training = {.rows = count_of(saved->record, "scored"),
                     .histogram = allocate(METRICS_BINS, sizeof *state->training.histogram)},
        .place = {.epoch = count_of(place, "epoch"),
                  .input = count_of(place, "input"),
                  .within = {.text = read_hashed_bytes(place, "text"),
                             .negative =
                                 (int)json_integer_value(json_object_get(place, "negative")),
                             .doubts_points =
                                 json_is_true(json_object_get(place, "doubts_points"))}},
    };
    run_state_set_inputs(state, json_array_size(json_object_get(saved->record, "inputs")));
    for (size_t i = 0; i < state->input_count; i++) {
        text_mark file = read_hashed_bytes(input_record(saved, i), "file");
        state->stamps[i] = (file_stamp){file.bytes, file.hash};
        state->ends[i] = read_hashed_bytes(input_record(saved, i), "text");
    }
    if (!json_is_object(place) || state->place.input >= state->input_count)
        return unsound(saved, "place", why);
    sw_object_info table;
    if (!find(saved, TABLE, &table, why))
        return false;
    if (!table.options->optimizer)
        return failure_at(why, saved->path, 0,
                          "the table has lost its optimizer's state, as it does in a .ckpt file, "
                          "so it can predict but not resume; use the folder that train saved");
    return read_number(saved, LOSS, &state->training.loss, why) &&
           read_array(saved, HISTOGRAM, SW_UINT64, state->training.histogram,
                      METRICS_BINS * sizeof *state->training.histogram, why);
}

bool saved_restore_model(saved_run *saved, model *machine, problem *why) {
    model_bias *bias = model_bias_of(machine);
    progress meter = progress_start("loaded");
    const sw_load_options options = {
        .size = sizeof options, .progress = progress_follow_until_interrupt, .user = &meter};
    bool restored = read_number(saved, BIAS, &bias->value, why) &&
                    read_number(saved, BIAS_ACCUMULATOR, &bias->accumulator, why) &&
                    succeeded(sw_checkpoint_restore_table(saved->checkpoint, TABLE, &options,
                                                          model_table(machine)),
                              why);
    progress_erase(&meter);
    sw_checkpoint_close(saved->checkpoint);
    saved->checkpoint = NULL;
    return restored;
}
