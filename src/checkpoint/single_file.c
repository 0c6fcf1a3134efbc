/* A checkpoint as one safetensors file. Its metadata holds a manifest; in a file from another
 * program, which has none, each tensor is an array. */
#include <string.h>

#include "base/os_memory.h"
#include "checkpoint/encoding/arrays.h"
#include "checkpoint/encoding/columns.h"
#include "checkpoint/encoding/description.h"
#include "checkpoint/files/place.h"

#define MANIFEST_KEY "stepwell.manifest"

typedef struct single_file {
    sw_safetensors *file;
    json_t *manifest;
    char *foreign_metadata;
} single_file;

/* Reading */

static sw_status list_tensors(sw_checkpoint *checkpoint, single_file *state) {
    const sw_safetensors *file = state->file;
    for (size_t i = 0; i < file->count; i++) {
        const sw_safetensors_entry *entry = &file->entries[i];
        sw_stored *array;
        SW_TRY(sw_objects_add(checkpoint, entry->name, SW_OBJECT_ARRAY, entry->dtype, entry->rank,
                              entry->shape, &array));
        array->where[0] = i;
    }
    if (json_object_size(file->metadata) == 0)
        return SW_OK;
    SW_TRY(sw_json_dump(file->metadata, 0, 0, &state->foreign_metadata));
    checkpoint->info.metadata = state->foreign_metadata;
    return SW_OK;
}

static sw_status columns_of(const sw_stored *table, sw_columns **columns) {
    sw_row_format format = sw_description_format(table);
    const char *prefix = json_string_value(json_object_get(table->entry, "prefix"));
    return sw_columns_create(&table->options, &format, prefix,
                             (sw_snapshot_size){table->info.rows, table->info.pending_keys},
                             columns);
}

static sw_status list_table(const sw_checkpoint *checkpoint, const sw_safetensors *file,
                            sw_stored *table) {
    sw_object_info *info = &table->info;
    if (!json_is_string(json_object_get(table->entry, "prefix")) ||
        !sw_json_count(table->entry, "clock", &info->clock) ||
        !sw_json_count(table->entry, "updates", &table->updates) ||
        !sw_json_count(table->entry, "rows", &info->rows) ||
        !sw_json_count(table->entry, "pending_keys", &info->pending_keys))
        return sw_objects_fail(checkpoint, "'%.200s' lacks its prefix or a count", info->name);
    table->most_rows = info->rows;
    table->most_keys = info->rows + info->pending_keys;
    info->bytes = info->rows * sw_description_format(table).row_bytes;

    sw_columns *columns;
    SW_TRY(columns_of(table, &columns));
    sw_status status = SW_OK;
    const sw_safetensors_entry *found;
    for (sw_column column = 0; column < SW_COLUMNS && status == SW_OK; column++)
        if (columns->tensors[column].name)
            status = sw_safetensors_expect(file, &columns->tensors[column], &found);
    sw_os_free(columns);
    return status;
}

static sw_status list_array(const sw_checkpoint *checkpoint, const sw_safetensors *file,
                            sw_stored *array) {
    const sw_object_info *info = &array->info;
    const char *name = json_string_value(json_object_get(array->entry, "tensor"));
    if (!name)
        return sw_objects_fail(checkpoint, "'%.200s' names no tensor", info->name);
    sw_safetensors_entry wanted =
        sw_array_tensor(name, info->dtype, info->rank, info->shape, &info->bytes);
    const sw_safetensors_entry *found;
    SW_TRY(sw_safetensors_expect(file, &wanted, &found));
    array->where[0] = (uint64_t)(found - file->entries);
    return SW_OK;
}

static sw_status list_objects(sw_checkpoint *checkpoint, single_file *state, const char *text) {
    sw_status status =
        sw_json_parse(text, strlen(text), 0, JSON_REJECT_DUPLICATES, &state->manifest);
    if (status == SW_ERROR_CORRUPT)
        return sw_objects_fail(checkpoint, "it %s", sw_last_error());
    SW_TRY(status);
    SW_TRY(sw_description_check_version(state->manifest, checkpoint->path));
    checkpoint->info.version = SW_FORMAT_VERSION;
    checkpoint->info.metadata = json_string_value(json_object_get(state->manifest, "metadata"));
    const json_t *objects = json_object_get(state->manifest, "objects");
    if (!json_is_array(objects))
        return sw_objects_fail(checkpoint, "%s", "it is missing");
    for (size_t i = 0; i < json_array_size(objects); i++) {
        sw_stored *object;
        SW_TRY(sw_description_read(checkpoint, json_array_get(objects, i), &object));
        SW_TRY((object->info.kind == SW_OBJECT_TABLE ? list_table : list_array)(
            checkpoint, state->file, object));
    }
    return SW_OK;
}

static sw_status open_file(sw_checkpoint *checkpoint, sw_job *job) {
    single_file *state = checkpoint->state = sw_os_allocate(sizeof *state);
    if (!state)
        return SW_ERROR_SYSTEM;
    SW_TRY(sw_safetensors_open(job->context->queue, checkpoint->path, NULL, job->memory,
                               &state->file));
    checkpoint->info.files = 1;
    checkpoint->info.bytes = state->file->bytes;
    checkpoint->info.checksummed = state->file->checksummed;
    const char *text = json_string_value(json_object_get(state->file->metadata, MANIFEST_KEY));
    return text ? list_objects(checkpoint, state, text) : list_tensors(checkpoint, state);
}

static void close_file(sw_checkpoint *checkpoint) {
    single_file *state = checkpoint->state;
    if (!state)
        return;
    sw_safetensors_close(state->file);
    json_decref(state->manifest);
    sw_os_free(state->foreign_metadata);
    sw_os_free(state);
}

static sw_status read_array(const sw_checkpoint *checkpoint, const sw_stored *array,
                            sw_buffer memory, sw_sink sink) {
    const sw_safetensors *file = ((const single_file *)checkpoint->state)->file;
    return sw_safetensors_pour(file, &file->entries[array->where[0]], memory, sink);
}

static sw_status read_table(const sw_checkpoint *checkpoint, const sw_stored *table,
                            sw_loading *loading) {
    sw_columns *columns;
    SW_TRY(columns_of(table, &columns));
    sw_status status = sw_columns_read(((const single_file *)checkpoint->state)->file, columns,
                                       (sw_provenance){0, 1, 0}, loading);
    sw_os_free(columns);
    return status;
}

/* Writing */

typedef struct plan {
    const sw_save *save;
    json_t *taken; /* The tensors' names, as keys. */
    json_t *objects;
    json_t *metadata;
    sw_columns **columns; /* For each item that is a table. */
    sw_planned_tensor *tensors;
    size_t count;
} plan;

static sw_status add_tensor(plan *made, sw_safetensors_entry entry, const sw_item *array) {
    made->tensors[made->count++] = (sw_planned_tensor){entry, array};
    return json_object_set_new(made->taken, entry.name, json_null()) ? sw_json_fail_memory()
                                                                     : SW_OK;
}

/* The object's name with `ending`, and between them a number unless that is 0. */
static json_t *make_name(const sw_item *item, size_t number, const char *ending) {
    return number == 0 ? json_sprintf("%s%s", item->name, ending)
                       : json_sprintf("%s~%zu%s", item->name, number, ending);
}

static sw_status plan_array(plan *made, const sw_item *item, json_t *entry) {
    const char *name = NULL;
    for (size_t number = 0; !name || json_object_get(made->taken, name); number++) {
        if (json_object_set_new(entry, "tensor", make_name(item, number, "")) != 0)
            return sw_json_fail_memory();
        name = json_string_value(json_object_get(entry, "tensor"));
    }
    return add_tensor(
        made, sw_array_tensor(name, item->dtype, item->rank, item->shape, &item->bytes), item);
}

static bool is_taken(const plan *made, const sw_columns *columns) {
    for (sw_column column = 0; column < SW_COLUMNS; column++)
        if (json_object_get(made->taken, columns->tensors[column].name))
            return true;
    return false;
}

static sw_status plan_table(plan *made, const sw_item *item, json_t *entry, sw_columns **columns) {
    sw_table *table = item->table;
    sw_snapshot_size size = sw_snapshot_count(table);
    for (size_t number = 0; !*columns || is_taken(made, *columns); number++) {
        sw_os_free(*columns);
        *columns = NULL;
        if (json_object_set_new(entry, "prefix", make_name(item, number, ".")) != 0)
            return sw_json_fail_memory();
        SW_TRY(sw_columns_create(&table->spec.options, &table->spec.format,
                                 json_string_value(json_object_get(entry, "prefix")), size,
                                 columns));
    }
    for (sw_column column = 0; column < SW_COLUMNS; column++)
        if ((*columns)->tensors[column].name)
            SW_TRY(add_tensor(made, (*columns)->tensors[column], NULL));
    json_t *counts = json_pack("{s:I,s:I,s:I,s:I}", "clock", (json_int_t)table->clock, "updates",
                               (json_int_t)table->updates, "rows", (json_int_t)size.rows,
                               "pending_keys", (json_int_t)size.counts);
    return json_object_update_new(entry, counts) ? sw_json_fail_memory() : SW_OK;
}

/* Metadata that is a map of strings, as other programs write it, is also left for them to read. */
static sw_status copy_plain_metadata(const char *text, json_t **map) {
    if (text && sw_json_parse(text, strlen(text), 0, 0, map) == SW_ERROR_SYSTEM)
        return SW_ERROR_SYSTEM;
    bool plain = json_is_object(*map);
    for (void *at = json_object_iter(*map); plain && at; at = json_object_iter_next(*map, at))
        plain = json_is_string(json_object_iter_value(at));
    if (plain)
        return SW_OK;
    json_decref(*map);
    *map = json_object();
    return *map ? SW_OK : sw_json_fail_memory();
}

static sw_status plan_metadata(plan *made) {
    SW_TRY(copy_plain_metadata(made->save->metadata, &made->metadata));
    json_t *manifest = json_pack("{s:i,s:s?,s:O}", "version", SW_FORMAT_VERSION, "metadata",
                                 made->save->metadata, "objects", made->objects);
    char *text;
    sw_status status = sw_json_dump(manifest, JSON_COMPACT, 0, &text);
    json_decref(manifest);
    SW_TRY(status);
    int failed = json_object_set_new(made->metadata, MANIFEST_KEY, json_string(text));
    const char *limit = sw_json_find_excess(text, strlen(text));
    sw_os_free(text);
    if (limit)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "cannot write '%s': its list of objects would pass the limit of %s; save "
                       "fewer in one file",
                       made->save->path, limit);
    return failed ? sw_json_fail_memory() : SW_OK;
}

static sw_status plan_file(plan *made) {
    const sw_save *save = made->save;
    size_t tensors = 1;
    for (size_t i = 0; i < save->count; i++)
        tensors += save->items[i].table ? SW_COLUMNS : 1;
    made->columns = sw_os_allocate((save->count + 1) * sizeof(sw_columns *));
    made->tensors = sw_os_allocate(tensors * sizeof *made->tensors);
    made->taken = json_pack("{s:n}", "__metadata__");
    made->objects = json_array();
    if (!made->columns || !made->tensors || !made->taken || !made->objects)
        return sw_json_fail_memory();
    for (size_t i = 0; i < save->count; i++) {
        const sw_item *item = &save->items[i];
        json_t *entry = sw_description_make(item);
        if (json_array_append_new(made->objects, entry) != 0)
            return sw_json_fail_memory();
        SW_TRY(item->table ? plan_table(made, item, entry, &made->columns[i])
                           : plan_array(made, item, entry));
    }
    return plan_metadata(made);
}

static sw_status fill_file(const plan *made, const char *path, sw_safetensors **file) {
    const sw_save *save = made->save;
    SW_TRY(sw_arrays_write(save, path, made->tensors, made->count, made->metadata, file));
    for (size_t i = 0; i < save->count; i++) {
        if (!made->columns[i])
            continue;
        sw_table_source source = {.item = &save->items[i]};
        sw_status status = sw_columns_write(save, &source, made->columns[i], *file);
        sw_table_source_end(&source);
        SW_TRY(status);
    }
    return sw_safetensors_finish(*file, save->memory);
}

static sw_status write_draft(void *made, const char *path) {
    sw_safetensors *file = NULL;
    sw_status status = fill_file(made, path, &file);
    sw_safetensors_close(file);
    return status;
}

static sw_status write_file(const sw_save *save) {
    plan made = {.save = save};
    sw_status status = plan_file(&made);
    if (status == SW_OK)
        status = sw_place_replace(save->path, write_draft, &made);
    for (size_t i = 0; made.columns && i < save->count; i++)
        sw_os_free(made.columns[i]);
    sw_os_free(made.columns);
    sw_os_free(made.tensors);
    json_decref(made.taken);
    json_decref(made.objects);
    json_decref(made.metadata);
    return status;
}

const sw_format_driver sw_safetensors_driver = {
    .open = open_file,
    .close = close_file,
    .read_array = read_array,
    .read_table = read_table,
    .write = write_file,
};
