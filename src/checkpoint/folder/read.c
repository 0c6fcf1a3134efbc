#include "checkpoint/folder/read.h"

#include <errno.h>

#include "base/os_folder.h"
#include "base/os_memory.h"
#include "checkpoint/encoding/columns.h"
#include "checkpoint/files/header_cache.h"
#include "checkpoint/folder/list.h"
#include "checkpoint/folder/references.h"
#include "checkpoint/folder/write.h"

typedef struct open_folder {
    int descriptor;
    json_t *manifest;
    sw_header_cache files; /* Guarded by the job's turn. */
} open_folder;

/* Opening */

static sw_status hold_files(sw_checkpoint *checkpoint, const open_folder *state) {
    json_t *files = sw_manifest_list_files(state->manifest);
    if (!files)
        return sw_json_fail_memory();
    checkpoint->info.files = 1 + json_object_size(files);
    checkpoint->info.bytes += sw_manifest_sum_files(files);
    sw_folder_hold_only(state->descriptor, files, SW_HELD_BY_READER);
    json_decref(files);
    return SW_OK;
}

static sw_status hold(const char *path, open_folder *state) {
    int descriptor;
    int error = sw_os_folder_open(path, &descriptor);
    if (error == ENOTDIR)
        return sw_fail(
            SW_ERROR_CORRUPT,
            "'%s' is not a checkpoint folder; pass the folder that holds " SW_MANIFEST_NAME
            ", or a file whose name ends in .safetensors or .ckpt",
            path);
    /* A folder that cannot be listed cannot be held, but its files may be readable. */
    if (error == EACCES)
        return SW_OK;
    if (error)
        return sw_fail_errno(SW_ERROR_IO, error, "cannot open the checkpoint '%s': %s; %s", path,
                             sw_errno_text(error).text, sw_named_file_remedy(error));
    state->descriptor = descriptor;
    /* Without it, a save that overtakes the reader is reported as a missing file. */
    (void)sw_os_folder_hold(descriptor, 0);
    return SW_OK;
}

static sw_status open_checkpoint(sw_checkpoint *checkpoint, sw_job *job) {
    open_folder *state = checkpoint->state = sw_os_allocate(sizeof *state);
    if (!state)
        return SW_ERROR_SYSTEM;
    state->descriptor = -1;
    SW_TRY(hold(checkpoint->path, state));
    sw_checkpoint_info *info = &checkpoint->info;
    bool ours;
    sw_status status =
        sw_manifest_read(job, checkpoint->path, &state->manifest, &info->bytes, &ours);
    if (status == SW_ERROR_IO && sw_last_errno() == ENOENT)
        return sw_fail_errno(status, ENOENT,
                             "'%s' has no " SW_MANIFEST_NAME
                             ": no save has finished there, or that "
                             "file was removed; check the path, or restore it from a copy",
                             checkpoint->path);
    SW_TRY(status);
    info->version = SW_FORMAT_VERSION;
    info->checksummed = true;
    info->metadata = json_string_value(json_object_get(state->manifest, "metadata"));
    SW_TRY(sw_folder_list_objects(checkpoint, state->manifest));
    return hold_files(checkpoint, state);
}

static void close_checkpoint(sw_checkpoint *checkpoint) {
    open_folder *state = checkpoint->state;
    if (!state)
        return;
    sw_os_folder_close(state->descriptor);
    sw_header_cache_clear(&state->files);
    json_decref(state->manifest);
    sw_os_free(state);
}

static sw_status check_object(const sw_checkpoint *checkpoint, const sw_stored *object) {
    return sw_object_check_files(checkpoint->path, object->entry);
}

/* Data */

static sw_status open_file(const sw_checkpoint *checkpoint, const json_t *entry, sw_buffer memory,
                           const sw_safetensors **file) {
    open_folder *state = checkpoint->state;
    sw_reference reference;
    sw_reference_read(entry, &reference);
    sw_path path;
    SW_TRY(sw_path_join(checkpoint->path, reference.name, &path));
    return sw_header_cache_take(&state->files, checkpoint->context->queue, path.text,
                                reference.checksum, memory, file);
}

static sw_status read_array(const sw_checkpoint *checkpoint, const sw_stored *array,
                            sw_buffer memory, sw_sink sink) {
    const json_t *files = json_object_get(array->entry, "files");
    uint64_t left = array->info.bytes;
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *entry = json_array_get(files, i);
        const sw_safetensors *file;
        SW_TRY(open_file(checkpoint, entry, memory, &file));
        const sw_safetensors_entry *tensor =
            sw_safetensors_find(file, json_string_value(json_object_get(entry, "tensor")));
        if (!tensor || tensor->bytes > left ||
            (i + 1 == json_array_size(files) && tensor->bytes < left))
            return sw_objects_fail(checkpoint, "'%s' does not hold its share of '%.200s'",
                                   file->path, array->info.name);
        SW_TRY(sw_safetensors_pour(file, tensor, memory, sink));
        left -= tensor->bytes;
    }
    return SW_OK;
}

static sw_status read_table_file(const sw_checkpoint *checkpoint, const sw_stored *table,
                                 const json_t *entry, sw_provenance provenance,
                                 sw_loading *loading) {
    const sw_safetensors *file;
    SW_TRY(open_file(checkpoint, entry, loading->job->memory, &file));
    sw_row_format format = sw_description_format(table);
    sw_snapshot_size size = {0, 0};
    sw_folder_read_size(entry, "counted_keys", &size);
    sw_columns *columns;
    const char *prefix = json_string_value(json_object_get(entry, "prefix"));
    SW_TRY(sw_columns_create(&table->options, &format, prefix ? prefix : "", size, &columns));
    sw_status status = sw_columns_read(file, columns, provenance, loading);
    sw_os_free(columns);
    return status;
}

static json_int_t number_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static sw_status read_shard(const sw_checkpoint *checkpoint, const sw_stored *table,
                            uint32_t number, sw_loading *loading) {
    const json_t *shard = json_array_get(json_object_get(table->entry, "shards"), number);
    const json_t *saves = json_object_get(shard, "saves");
    for (size_t i = 0; i < json_array_size(saves); i++) {
        const json_t *save = json_array_get(saves, i);
        const json_t *files = json_object_get(save, "files");
        sw_provenance provenance = {
            number, table->info.shards,
            (uint64_t)(number_at(shard, "clock") - number_at(save, "clock"))};
        for (size_t k = 0; k < json_array_size(files); k++)
            SW_TRY(
                read_table_file(checkpoint, table, json_array_get(files, k), provenance, loading));
    }
    /* Ages count from a shard's own clock, so they would jump in an increment on another. */
    bool same_clock = (uint64_t)number_at(shard, "clock") == table->info.clock;
    if (loading->shards == table->info.shards && same_clock)
        sw_json_hex(shard, "id", &loading->save_id);
    return SW_OK;
}

static sw_status count_rows(void *rows, const json_t *entry) {
    *(uint64_t *)rows += (uint64_t)number_at(entry, "rows");
    return SW_OK;
}

/* Each shard owns one range of hashes, so the saved ones that overlap the loading's are a run. */
static sw_status read_table(const sw_checkpoint *checkpoint, const sw_stored *table,
                            sw_loading *loading) {
    uint64_t saved = table->info.shards;
    uint64_t first = loading->shard * saved / loading->shards;
    uint64_t end = sw_divide_up((loading->shard + UINT64_C(1)) * saved, loading->shards);
    const json_t *shards = json_object_get(table->entry, "shards");
    uint64_t rows = 0;
    for (uint64_t number = first; number < end; number++)
        sw_shard_each_reference(json_array_get(shards, number), count_rows, &rows);
    loading->job->total -= (table->listed_rows - rows) * sw_description_format(table).row_bytes;
    for (uint64_t number = first; number < end; number++)
        SW_TRY(read_shard(checkpoint, table, (uint32_t)number, loading));
    return sw_job_advance(loading->job, 0);
}

/* Leftovers */

/* Maps each file's name to a reference to it, and to the names of its tensors that are in use. */
static sw_status note_use(void *uses, const json_t *entry) {
    const char *name = json_string_value(json_object_get(entry, "file"));
    if (!json_object_get(uses, name) && json_object_set_new(uses, name, json_pack("[O,{}]", entry)))
        return sw_json_fail_memory();
    json_t *used = json_array_get(json_object_get(uses, name), 1);
    const char *tensor = json_string_value(json_object_get(entry, "tensor"));
    return json_object_set_new(used, tensor, json_null()) ? sw_json_fail_memory() : SW_OK;
}

static sw_status verify_unused(sw_job *job, const sw_checkpoint *checkpoint, const json_t *use) {
    const sw_safetensors *file;
    SW_TRY(open_file(checkpoint, json_array_get(use, 0), job->memory, &file));
    for (const sw_safetensors_entry *tensor = file->entries; tensor != file->entries + file->count;
         tensor++) {
        if (json_object_get(json_array_get(use, 1), tensor->name))
            continue;
        job->total += tensor->bytes;
        SW_TRY(sw_safetensors_pour(file, tensor, job->memory,
                                   (sw_sink){sw_meter_take, &(sw_meter){job, sw_nowhere}}));
    }
    return SW_OK;
}

sw_status sw_folder_verify_leftovers(sw_job *job, const sw_checkpoint *checkpoint) {
    json_t *uses = json_object();
    sw_status status = uses ? SW_OK : sw_json_fail_memory();
    for (size_t i = 0; i < checkpoint->info.objects && status == SW_OK; i++) {
        const sw_stored *object = checkpoint->objects[i];
        const json_t *files = json_object_get(object->entry, "files");
        size_t count = object->info.kind == SW_OBJECT_TABLE ? 0 : json_array_size(files);
        for (size_t k = 0; k < count && status == SW_OK; k++)
            status = note_use(uses, json_array_get(files, k));
    }
    for (void *at = json_object_iter(uses); at && status == SW_OK;
         at = json_object_iter_next(uses, at))
        status = verify_unused(job, checkpoint, json_object_iter_value(at));
    json_decref(uses);
    return status;
}

const sw_format_driver sw_folder_driver = {
    .open = open_checkpoint,
    .close = close_checkpoint,
    .check = check_object,
    .read_array = read_array,
    .read_table = read_table,
    .write = sw_folder_write,
};
