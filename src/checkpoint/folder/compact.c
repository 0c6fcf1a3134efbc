#include "checkpoint/folder/compact.h"

#include "checkpoint/folder/data.h"
#include "checkpoint/load/load.h"
#include "checkpoint/load/table.h"
#include "checkpoint/save/save.h"

/* The shard keeps its id, since it still holds what the table that saved it had. */
static sw_status fold_shard(sw_folder *folder, const sw_checkpoint *checkpoint,
                            const sw_stored *stored, uint32_t number, json_t *shard) {
    sw_job *job = folder->job;
    sw_item item = {.name = stored->info.name, .shard = number, .shards = stored->info.shards};
    sw_load_options options = {.shard = item.shard, .shards = item.shards};
    SW_TRY(sw_load_table(job, checkpoint, stored, &options, &item.table));
    json_t *saves = json_object_get(shard, "saves");
    json_array_clear(saves);
    sw_save save = {.job = job, .path = folder->path, .items = &item, .count = 1};
    sw_fair_lock **held;
    sw_status status = sw_save_begin(&save, &held);
    if (status == SW_OK) {
        uint64_t clock = (uint64_t)json_integer_value(json_object_get(shard, "clock"));
        status = sw_data_write_table(&save, folder, &item, NULL, clock, saves);
        sw_save_end(held);
    }
    sw_table_close(item.table);
    return status;
}

static json_t *chained_shard(const json_t *objects, size_t object, uint32_t number) {
    json_t *shard =
        json_array_get(json_object_get(json_array_get(objects, object), "shards"), number);
    return json_array_size(json_object_get(shard, "saves")) > 1 ? shard : NULL;
}

/* Changes `objects`, a copy of the checkpoint's. */
static sw_status fold_all(sw_folder *folder, const sw_checkpoint *checkpoint, json_t *objects) {
    for (size_t i = 0; i < checkpoint->info.objects; i++) {
        const sw_stored *stored = checkpoint->objects[i];
        SW_TRY(sw_checkpoint_check(checkpoint, stored));
        for (uint32_t number = 0; number < stored->info.shards; number++)
            if (chained_shard(objects, i, number))
                folder->job->total +=
                    sw_load_work(stored) + stored->info.bytes / stored->info.shards;
    }
    for (size_t i = 0; i < checkpoint->info.objects; i++) {
        const sw_stored *stored = checkpoint->objects[i];
        for (uint32_t number = 0; number < stored->info.shards; number++)
            if (chained_shard(objects, i, number))
                SW_TRY(fold_shard(folder, checkpoint, stored, number,
                                  chained_shard(objects, i, number)));
    }
    return SW_OK;
}

static sw_status compact(sw_folder *folder) {
    sw_folder_remove_litter(folder);
    sw_checkpoint *checkpoint;
    SW_TRY(sw_checkpoint_open_in(folder->job, folder->path, SW_FORMAT_FOLDER, &checkpoint));
    bool chained = false;
    for (size_t i = 0; i < checkpoint->info.objects; i++)
        chained |= checkpoint->objects[i]->info.increments > 0;
    json_t *objects = json_object_get(folder->manifest, "objects");
    sw_status status = fold_all(folder, checkpoint, objects);
    sw_checkpoint_close(checkpoint);
    if (status != SW_OK || !chained)
        return status;
    const char *metadata = json_string_value(json_object_get(folder->manifest, "metadata"));
    return sw_folder_commit(folder, sw_manifest_make(metadata, json_incref(objects)));
}

sw_status sw_folder_compact(sw_job *job, const char *path) {
    sw_folder folder;
    sw_status status = sw_folder_begin(&folder, job, path, true);
    if (status == SW_OK)
        status = compact(&folder);
    sw_folder_end(&folder);
    return status;
}
