#include "checkpoint/folder/list.h"

#include "checkpoint/folder/references.h"

bool sw_folder_read_size(const json_t *entry, const char *counts, sw_snapshot_size *size) {
    return sw_json_count(entry, "rows", &size->rows) && sw_json_count(entry, counts, &size->counts);
}

/* Sizes are held to the files' lengths, which are checked before anything is sized by them. */
static bool list_files(const json_t *files, const sw_row_format *format, sw_snapshot_size *listed) {
    for (size_t i = 0; i < json_array_size(files); i++) {
        sw_reference file;
        sw_snapshot_size size;
        if (!sw_reference_read(json_array_get(files, i), &file) ||
            !sw_folder_read_size(json_array_get(files, i), "counted_keys", &size) ||
            size.rows > file.bytes / sw_max(format->row_bytes, sizeof(int64_t)) ||
            size.counts > file.bytes / sizeof(int64_t))
            return false;
        listed->rows += size.rows;
        listed->counts += size.counts;
        if (listed->rows + listed->counts >= (uint64_t)SW_MOST_JSON_COUNT)
            return false;
    }
    return json_is_array(files);
}

static bool list_shard(const json_t *shard, sw_stored *table) {
    sw_object_info *info = &table->info;
    const json_t *saves = json_object_get(shard, "saves");
    uint64_t id;
    uint64_t clock;
    uint64_t updates;
    if (!sw_json_hex(shard, "id", &id) || !sw_json_count(shard, "clock", &clock) ||
        !sw_json_count(shard, "updates", &updates) || json_array_size(saves) == 0)
        return false;
    sw_row_format format = sw_description_format(table);
    sw_snapshot_size listed = {0, 0};
    sw_snapshot_size size = {0, 0};
    uint64_t most_rows = 0;
    uint64_t most_keys = 0;
    for (size_t i = 0; i < json_array_size(saves); i++) {
        const json_t *save = json_array_get(saves, i);
        uint64_t then;
        if (!list_files(json_object_get(save, "files"), &format, &listed) ||
            !sw_json_count(save, "clock", &then) ||
            !sw_folder_read_size(save, "pending_keys", &size) || then > clock ||
            size.rows > listed.rows || size.counts > listed.counts ||
            size.rows + size.counts > SW_MOST_KEYS || (i == 0 && size.rows != listed.rows))
            return false;
        most_rows = sw_max(most_rows, size.rows);
        most_keys = sw_max(most_keys, size.rows + size.counts);
    }
    table->most_rows += most_rows;
    table->most_keys += most_keys;
    table->listed_keys += listed.rows + listed.counts;
    table->listed_rows += listed.rows;
    table->updates = sw_max(table->updates, updates);
    info->rows += size.rows;
    info->pending_keys += size.counts;
    info->bytes = info->rows * format.row_bytes;
    info->clock = sw_max(info->clock, clock);
    info->increments = (uint32_t)sw_max(info->increments, json_array_size(saves) - 1);
    return true;
}

static bool list_table(sw_stored *table) {
    const json_t *shards = json_object_get(table->entry, "shards");
    table->info.shards = (uint32_t)json_array_size(shards);
    bool whole = table->info.shards >= 1 && table->info.shards <= SW_MAX_SHARDS;
    for (size_t i = 0; whole && i < json_array_size(shards); i++)
        whole = list_shard(json_array_get(shards, i), table);
    return whole;
}

static bool list_array(sw_stored *array) {
    sw_json_hex(array->entry, "id", &array->contents_id);
    const json_t *files = json_object_get(array->entry, "files");
    uint64_t unplaced = array->info.bytes;
    for (size_t i = 0; i < json_array_size(files); i++) {
        sw_reference file;
        if (!sw_reference_read(json_array_get(files, i), &file) ||
            !json_is_string(json_object_get(json_array_get(files, i), "tensor")))
            return false;
        unplaced = sw_excess(unplaced, file.bytes);
    }
    return unplaced == 0;
}

sw_status sw_folder_list_objects(sw_checkpoint *checkpoint, const json_t *manifest) {
    const json_t *objects = json_object_get(manifest, "objects");
    if (!json_is_array(objects))
        return sw_objects_fail(checkpoint, "%s has none", SW_MANIFEST_NAME);
    for (size_t i = 0; i < json_array_size(objects); i++) {
        sw_stored *object;
        SW_TRY(sw_description_read(checkpoint, json_array_get(objects, i), &object));
        if (!(object->info.kind == SW_OBJECT_TABLE ? list_table(object) : list_array(object)))
            return sw_objects_fail(checkpoint, "%s describes the files of '%.200s' wrongly",
                                   SW_MANIFEST_NAME, object->info.name);
        uint64_t bytes;
        SW_TRY(sw_object_measure_files(object->entry, &bytes));
        SW_TRY(sw_description_check_sizes(checkpoint, &object, 1, bytes));
    }
    return SW_OK;
}

sw_status sw_folder_check_manifest(const char *path, const json_t *manifest) {
    sw_checkpoint trial = {.path = (char *)path, .numbers = json_object()};
    json_t *files = sw_manifest_list_files(manifest);
    sw_status status =
        trial.numbers && files ? sw_folder_list_objects(&trial, manifest) : sw_json_fail_memory();
    if (status == SW_OK)
        status = sw_description_check_sizes(&trial, trial.objects, trial.info.objects,
                                            sw_manifest_sum_files(files));
    json_decref(files);
    sw_objects_destroy(&trial);
    return status;
}
