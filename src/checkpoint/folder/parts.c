#include "checkpoint/folder/parts.h"

#include "checkpoint/folder/folder.h"
#include "checkpoint/folder/list.h"

/* The first member of `left`, other than `except`, that `right` does not have likewise. */
static const char *find_difference(json_t *left, const json_t *right, const json_t *except) {
    for (void *at = json_object_iter(left); at; at = json_object_iter_next(left, at)) {
        json_t *value = json_object_iter_value(at);
        const json_t *other = json_object_get(right, json_object_iter_key(at));
        if (value != except && !json_equal(value, other))
            return json_object_iter_key(at);
    }
    return NULL;
}

static sw_status refuse_double(const char *name) {
    return sw_fail(SW_ERROR_ARGUMENT,
                   "'%.200s' or one of its shards is given twice; have one saver add each", name);
}

static sw_status add_shards(const char *name, json_t *known, const json_t *object) {
    json_t *shards = json_object_get(known, "shards");
    const json_t *more = json_object_get(object, "shards");
    if (!shards || !more)
        return refuse_double(name);
    const char *difference = find_difference(json_object_get(known, "settings"),
                                             json_object_get(object, "settings"), NULL);
    if (!difference)
        difference = json_array_size(shards) != json_array_size(more)
                         ? "number of shards"
                         : find_difference(known, object, shards);
    if (difference)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the shards of '%.200s' differ in their %s; make them all alike", name,
                       difference);
    for (size_t i = 0; i < json_array_size(more); i++) {
        if (json_is_null(json_array_get(more, i)))
            continue;
        if (!json_is_null(json_array_get(shards, i)))
            return refuse_double(name);
        json_array_set(shards, i, json_array_get(more, i));
    }
    return SW_OK;
}

sw_status sw_parts_add(json_t *entries, json_t *object) {
    const char *name = json_string_value(json_object_get(object, "name"));
    json_t *known = json_object_get(entries, name);
    if (known)
        return add_shards(name, known, object);
    return json_object_set(entries, name, object) ? sw_json_fail_memory() : SW_OK;
}

sw_status sw_parts_check_whole(json_t *entries) {
    if (json_object_size(entries) > SW_MOST_OBJECTS)
        return sw_fail(SW_ERROR_ARGUMENT, "a checkpoint holds at most %s objects; save two",
                       sw_count_text(SW_MOST_OBJECTS).text);
    for (void *at = json_object_iter(entries); at; at = json_object_iter_next(entries, at)) {
        const json_t *shards = json_object_get(json_object_iter_value(at), "shards");
        for (size_t i = 0; i < json_array_size(shards); i++)
            if (json_is_null(json_array_get(shards, i)))
                return sw_fail(SW_ERROR_ARGUMENT,
                               "shard %zu of %zu of '%.200s' is missing; save every shard, in one "
                               "saver or in parts",
                               i, json_array_size(shards), json_object_iter_key(at));
    }
    return SW_OK;
}

json_t *sw_parts_make_manifest(json_t *entries, const char *metadata) {
    json_t *objects = json_array();
    for (void *at = json_object_iter(entries); at; at = json_object_iter_next(entries, at))
        objects = sw_json_append(objects, json_incref(json_object_iter_value(at)));
    return sw_manifest_make(metadata, objects);
}

/* Committing */

typedef struct gathering {
    json_t *entries;
    json_t *metadata;
} gathering;

static sw_status gather_part(gathering *all, const json_t *part, size_t number) {
    const json_t *objects = json_object_get(part, "objects");
    bool whole = json_is_array(objects) &&
                 json_integer_value(json_object_get(part, "version")) == SW_FORMAT_VERSION;
    for (size_t i = 0; whole && i < json_array_size(objects); i++)
        whole = json_is_string(json_object_get(json_array_get(objects, i), "name"));
    if (!whole)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "parts[%zu] is not what sw_saver_write_part gave; pass that text whole",
                       number);
    for (size_t i = 0; i < json_array_size(objects); i++)
        SW_TRY(sw_parts_add(all->entries, json_array_get(objects, i)));
    if (!all->metadata && json_is_string(json_object_get(part, "metadata")))
        all->metadata = json_incref(json_object_get(part, "metadata"));
    return SW_OK;
}

/* A commit removes the old checkpoint, so the new one must be fit to open. */
static sw_status check_listing(const char *path, json_t *entries) {
    json_t *manifest = sw_parts_make_manifest(entries, NULL);
    sw_status status = manifest ? sw_folder_check_manifest(path, manifest) : sw_json_fail_memory();
    json_decref(manifest);
    if (status != SW_ERROR_CORRUPT)
        return status;
    return sw_fail(SW_ERROR_ARGUMENT,
                   "the parts for '%s' do not make a checkpoint; pass the texts that "
                   "sw_saver_write_part gave",
                   path);
}

static sw_status commit(sw_job *job, const char *path, const char *const *parts, size_t count,
                        gathering *all) {
    for (size_t i = 0; i < count; i++) {
        json_t *part;
        SW_TRY(sw_manifest_read_part(parts[i], &part));
        sw_status status = gather_part(all, part, i);
        json_decref(part);
        SW_TRY(status);
    }
    SW_TRY(sw_parts_check_whole(all->entries));
    SW_TRY(check_listing(path, all->entries));
    sw_folder folder;
    sw_status status = sw_folder_begin(&folder, job, path, true);
    folder.ends_parts = true;
    if (status == SW_OK)
        status = sw_folder_commit(
            &folder, sw_parts_make_manifest(all->entries, json_string_value(all->metadata)));
    sw_folder_end(&folder);
    return status;
}

sw_status sw_checkpoint_commit(sw_context *context, const char *path, const char *const *parts,
                               size_t count) {
    if (!path || !*path || !parts || count == 0)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the path or the list of parts is NULL or empty; pass both");
    sw_job job;
    SW_TRY(sw_job_begin(&job, context, NULL, NULL));
    gathering all = {json_object(), NULL};
    sw_status status = all.entries ? commit(&job, path, parts, count, &all) : sw_json_fail_memory();
    json_decref(all.entries);
    json_decref(all.metadata);
    sw_job_end(&job);
    return status;
}
