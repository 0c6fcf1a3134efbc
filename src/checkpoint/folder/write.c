#include "checkpoint/folder/write.h"

#include "base/os_folder.h"
#include "base/os_memory.h"
#include "checkpoint/folder/data.h"
#include "checkpoint/folder/parts.h"
#include "checkpoint/folder/references.h"
#include "checkpoint/folder/reuse.h"

/* A chain is folded once a load would read twice the table's keys, or open this many more files. */
enum {
    MOST_INCREMENTS = 64
};

/* All are folded well before the manifest reaches its limit. */
#define LONG_MANIFEST_BYTES (16 * SW_MIB)

typedef struct writing {
    const sw_save *save;
    sw_folder folder;
    json_t *entries;  /* From names to the new manifest's objects. */
    json_t *previous; /* The same of the manifest in place, for an increment. */
    json_t *moved;    /* Those of `entries` that are unchanged, and yet are written again. */
} writing;

/* Names one state of one table. A table that is listed twice gets the same. */
static uint64_t save_id_of(const writing *work, const sw_table *table) {
    return sw_mix(work->folder.id ^ (uintptr_t)table) | 1;
}

static json_t *shard_of(const json_t *entries, const sw_item *item) {
    const json_t *shards = json_object_get(json_object_get(entries, item->name), "shards");
    return json_array_size(shards) == item->shards ? json_array_get(shards, item->shard) : NULL;
}

/* Listing */

static json_t *describe_shards(const writing *work, const sw_item *item) {
    const sw_table *table = item->table;
    json_t *shards = json_array();
    for (uint32_t i = 0; shards && i < item->shards; i++) {
        json_t *shard = i != item->shard ? json_null()
                                         : json_pack("{s:o,s:I,s:I,s:[]}", "id",
                                                     sw_json_make_hex(save_id_of(work, table)),
                                                     "clock", (json_int_t)table->clock, "updates",
                                                     (json_int_t)table->updates, "saves");
        shards = sw_json_append(shards, shard);
    }
    return shards;
}

static sw_status list_items(writing *work) {
    for (size_t i = 0; i < work->save->count; i++) {
        const sw_item *item = &work->save->items[i];
        json_t *entry = sw_description_make(item);
        int failed = item->table ? json_object_set_new(entry, "shards", describe_shards(work, item))
                                 : json_object_set_new(entry, "files", json_array());
        sw_status status = failed ? sw_json_fail_memory() : sw_parts_add(work->entries, entry);
        json_decref(entry);
        SW_TRY(status);
    }
    const json_t *objects = json_object_get(work->folder.manifest, "objects");
    for (size_t i = 0; work->save->incremental && i < json_array_size(objects); i++) {
        json_t *object = json_array_get(objects, i);
        /* One that is left out is only saved in full. */
        json_object_set(work->previous, json_string_value(json_object_get(object, "name")), object);
    }
    return SW_OK;
}

/* Tables */

static sw_status count_keys(void *keys, const json_t *entry) {
    *(uint64_t *)keys += (uint64_t)json_integer_value(json_object_get(entry, "rows")) +
                         (uint64_t)json_integer_value(json_object_get(entry, "counted_keys"));
    return SW_OK;
}

/* A load goes through each save, and so needs room for the largest. */
static bool has_shrunk(const json_t *saves, sw_snapshot_size whole) {
    uint64_t keys = whole.rows + whole.counts;
    for (size_t i = 0; i < json_array_size(saves); i++) {
        sw_snapshot_size then;
        if (!sw_json_count(json_array_get(saves, i), "rows", &then.rows) ||
            !sw_json_count(json_array_get(saves, i), "pending_keys", &then.counts) ||
            then.rows > whole.rows + whole.rows / 7 || then.rows + then.counts > keys + keys / 7)
            return true;
    }
    return false;
}

/* The saves that an increment of `unsaved` keys can follow, or NULL. */
static json_t *find_chain(const writing *work, const sw_item *item, sw_snapshot_size *unsaved) {
    const json_t *shard = shard_of(work->previous, item);
    json_t *saves = json_object_get(shard, "saves");
    uint64_t id;
    if (!sw_json_hex(shard, "id", &id) || id == 0 || id != item->table->changes.save_id ||
        sw_shard_check_files(work->folder.path, shard) != SW_OK)
        return NULL;
    *unsaved = sw_snapshot_count_unsaved(item->table);
    uint64_t keys = unsaved->rows + unsaved->counts;
    if (keys == 0)
        return saves;
    sw_shard_each_reference(shard, count_keys, &keys);
    sw_snapshot_size whole = sw_snapshot_count(item->table);
    bool worthwhile = keys < 2 * (whole.rows + whole.counts) && !has_shrunk(saves, whole);
    bool is_long =
        json_array_size(saves) > MOST_INCREMENTS ||
        (json_array_size(saves) > 1 && work->folder.manifest_bytes > LONG_MANIFEST_BYTES);
    return worthwhile && !is_long ? saves : NULL;
}

static sw_status write_table(writing *work, const sw_item *item) {
    sw_table *table = item->table;
    json_t *saves = json_object_get(shard_of(work->entries, item), "saves");
    sw_snapshot_size unsaved;
    json_t *chain = find_chain(work, item, &unsaved);
    if (!chain)
        return sw_data_write_table(work->save, &work->folder, item, NULL, table->clock, saves);
    if (json_array_extend(saves, chain) != 0)
        return sw_json_fail_memory();
    work->save->job->total -=
        (sw_snapshot_count(table).rows - unsaved.rows) * table->spec.format.row_bytes;
    if (unsaved.rows + unsaved.counts == 0)
        return SW_OK;
    return sw_data_write_table(work->save, &work->folder, item, &unsaved, table->clock, saves);
}

/* The save */

static sw_status hand_over(writing *work, json_t *manifest, sw_part *part) {
    char *text = NULL;
    sw_status status = manifest ? sw_manifest_write_part(manifest, &text) : sw_json_fail_memory();
    if (status == SW_OK)
        status = sw_folder_keep(&work->folder, manifest, &part->holder);
    json_decref(manifest);
    if (status == SW_OK)
        part->text = text;
    else
        sw_os_free(text);
    return status;
}

void sw_part_drop(sw_part *part) {
    if (!part->text)
        return;
    sw_os_folder_close(part->holder);
    sw_os_free(part->text);
    part->text = NULL;
}

/* A part's tables count as saved at once. If it is never committed, the manifest lacks their ids,
 * and their next save is a full one. */
static sw_status write_all(writing *work, sw_part *part) {
    const sw_save *save = work->save;
    if (!work->entries || !work->previous || !work->moved)
        return sw_json_fail_memory();
    SW_TRY(list_items(work));
    SW_TRY(sw_reuse_tensors(save, &work->folder, work->entries, work->previous, work->moved));
    if (!part) {
        SW_TRY(sw_parts_check_whole(work->entries));
        sw_folder_remove_litter(&work->folder);
    }
    for (size_t i = 0; i < save->count; i++)
        if (save->items[i].table)
            SW_TRY(write_table(work, &save->items[i]));
    /* In files of their own, they can stay from now on. */
    SW_TRY(sw_data_write_arrays(save, &work->folder, work->moved));
    SW_TRY(sw_data_write_arrays(save, &work->folder, work->entries));

    json_t *manifest = sw_parts_make_manifest(work->entries, save->metadata);
    SW_TRY(part ? hand_over(work, manifest, part) : sw_folder_commit(&work->folder, manifest));
    for (size_t i = 0; i < save->count; i++)
        if (save->items[i].table)
            sw_snapshot_mark_saved(save->items[i].table, save_id_of(work, save->items[i].table));
    return SW_OK;
}

sw_status sw_folder_write_part(const sw_save *save, sw_part *part) {
    writing work = {
        .save = save, .entries = json_object(), .previous = json_object(), .moved = json_object()};
    sw_status status = sw_folder_begin(&work.folder, save->job, save->path, !part);
    if (status == SW_OK)
        status = write_all(&work, part);
    sw_folder_end(&work.folder);
    json_decref(work.entries);
    json_decref(work.previous);
    json_decref(work.moved);
    return status;
}

sw_status sw_folder_write(const sw_save *save) {
    return sw_folder_write_part(save, NULL);
}
