/* The public list of what to save. */
#include <string.h>

#include "base/dtype.h"
#include "base/os_memory.h"
#include "base/sized.h"
#include "checkpoint/folder/write.h"
#include "checkpoint/save/save.h"
#include "tensor/tensor.h"

struct sw_saver {
    sw_context *context;
    sw_item *items; /* Each one's shape and name are one allocation. */
    size_t count;
    size_t capacity;
    json_t *names; /* From each name to its number of shards and a map of those added. */
    json_t *metadata;
    sw_part part;
};

sw_status sw_saver_create(sw_context *context, sw_saver **saver) {
    if (!saver)
        return sw_fail(SW_ERROR_ARGUMENT, "`saver` is NULL; pass where to put the new saver");
    *saver = NULL;
    SW_TRY(sw_context_check(context));
    json_t *names = json_object();
    sw_saver *made = names ? sw_os_allocate(sizeof *made) : NULL;
    if (!made) {
        json_decref(names);
        return sw_json_fail_memory();
    }
    sw_context_retain(context);
    made->context = context;
    made->names = names;
    *saver = made;
    return SW_OK;
}

void sw_saver_close(sw_saver *saver) {
    if (!saver || sw_context_is_inherited(saver->context))
        return;
    for (size_t i = 0; i < saver->count; i++) {
        sw_table_close(saver->items[i].table);
        sw_tensor_close(saver->items[i].tensor);
        sw_os_free(saver->items[i].shape);
    }
    sw_os_free(saver->items);
    json_decref(saver->names);
    json_decref(saver->metadata);
    sw_part_drop(&saver->part);
    sw_context_close(saver->context);
    sw_os_free(saver);
}

static sw_status check_handle(const sw_saver *saver) {
    if (!saver)
        return sw_fail(SW_ERROR_ARGUMENT, "the saver is NULL; make one with sw_saver_create");
    return sw_context_check(saver->context);
}

/* Adding */

static sw_status make_room(sw_saver *saver) {
    if (saver->count == SW_MOST_OBJECTS)
        return sw_fail(SW_ERROR_ARGUMENT, "a checkpoint holds at most %s objects; save two",
                       sw_count_text(SW_MOST_OBJECTS).text);
    if (saver->count < saver->capacity)
        return SW_OK;
    size_t capacity = sw_max(2 * saver->count, 8);
    sw_item *items = sw_os_allocate(capacity * sizeof *items);
    if (!items)
        return SW_ERROR_SYSTEM;
    if (saver->count > 0)
        memcpy(items, saver->items, saver->count * sizeof *items);
    sw_os_free(saver->items);
    saver->items = items;
    saver->capacity = capacity;
    return SW_OK;
}

static sw_status claim_name(sw_saver *saver, const sw_item *item) {
    sw_text shard = sw_count_text(item->shard);
    json_t *known = json_object_get(saver->names, item->name);
    if (!known) {
        known = json_pack("{s:I,s:n}", "shards", (json_int_t)item->shards, shard.text);
        if (json_object_set_new(saver->names, item->name, known) == 0)
            return SW_OK;
        if (sw_json_is_text(item->name))
            return sw_json_fail_memory();
        return sw_fail(SW_ERROR_ARGUMENT, "the name '%.200s' is not UTF-8; choose another",
                       item->name);
    }
    if (json_integer_value(json_object_get(known, "shards")) != item->shards ||
        json_object_get(known, shard.text))
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the name '%.200s' is taken; use a name once, or once for each of a table's "
                       "shards",
                       item->name);
    return json_object_set_new(known, shard.text, json_null()) ? sw_json_fail_memory() : SW_OK;
}

static sw_status add(sw_saver *saver, const char *name, const uint64_t *shape, sw_item item) {
    if (!name || strlen(name) > SW_MOST_NAME_BYTES)
        return sw_fail(SW_ERROR_ARGUMENT, "`name` is NULL or too long; pass at most %s of text",
                       sw_size_text(SW_MOST_NAME_BYTES).text);
    SW_TRY(make_room(saver));
    item.shape = sw_os_allocate(item.rank * sizeof *shape + strlen(name) + 1);
    if (!item.shape)
        return SW_ERROR_SYSTEM;
    for (size_t axis = 0; axis < item.rank; axis++)
        item.shape[axis] = shape[axis];
    item.name = memcpy(item.shape + item.rank, name, strlen(name) + 1);
    sw_status status = claim_name(saver, &item);
    if (status != SW_OK) {
        sw_os_free(item.shape);
        return status;
    }
    if (item.table)
        sw_table_retain(item.table);
    if (item.tensor)
        sw_tensor_retain(item.tensor);
    saver->items[saver->count++] = item;
    return SW_OK;
}

sw_status sw_saver_add_shard(sw_saver *saver, const char *name, sw_table *table, uint32_t shard,
                             uint32_t shards) {
    SW_TRY(check_handle(saver));
    SW_TRY(sw_table_check(table));
    SW_TRY(sw_shard_check(shard, shards));
    return add(saver, name, NULL, (sw_item){.table = table, .shard = shard, .shards = shards});
}

sw_status sw_saver_add_table(sw_saver *saver, const char *name, sw_table *table) {
    return sw_saver_add_shard(saver, name, table, 0, 1);
}

sw_status sw_saver_add_array(sw_saver *saver, const char *name, sw_dtype dtype, size_t rank,
                             const uint64_t *shape, const void *data) {
    SW_TRY(check_handle(saver));
    uint64_t bytes;
    SW_TRY(sw_dtype_check_array(dtype, rank, shape, &bytes));
    if (!data && bytes > 0)
        return sw_fail(SW_ERROR_ARGUMENT, "`data` is NULL; pass the array's %s bytes",
                       sw_count_text(bytes).text);
    return add(saver, name, shape,
               (sw_item){.shards = 1, .dtype = dtype, .rank = rank, .bytes = bytes, .data = data});
}

sw_status sw_saver_add_tensor(sw_saver *saver, const char *name, sw_tensor *tensor) {
    SW_TRY(check_handle(saver));
    SW_TRY(sw_tensor_check(tensor));
    sw_item item = {
        .shards = 1,
        .is_tensor = true,
        .role = tensor->role,
        .dtype = tensor->dtype,
        .rank = tensor->rank,
        .bytes = tensor->bytes,
        .tensor = tensor,
    };
    return add(saver, name, tensor->shape, item);
}

sw_status sw_saver_set_metadata(sw_saver *saver, const char *metadata) {
    SW_TRY(check_handle(saver));
    json_t *text = json_string(metadata);
    if (metadata && !text && sw_json_is_text(metadata))
        return sw_json_fail_memory();
    if (metadata && !text)
        return sw_fail(SW_ERROR_ARGUMENT, "the metadata is not UTF-8; encode it, as JSON perhaps");
    json_decref(saver->metadata);
    saver->metadata = text;
    return SW_OK;
}

/* Writing */

static sw_status check_format(const sw_saver *saver, const char *path, bool in_part) {
    for (size_t i = 0; i < saver->count; i++)
        in_part |= saver->items[i].shards > 1;
    if (!in_part)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT,
                   "'%s' would be a single file, which takes no shards or parts; save to a folder, "
                   "and convert that",
                   path);
}

static sw_status write_in_job(sw_saver *saver, sw_save *save, const sw_format_driver *driver,
                              bool in_part) {
    sw_fair_lock **held;
    SW_TRY(sw_save_begin(save, &held));
    for (size_t i = 0; i < save->count; i++)
        save->job->total += sw_item_work(&save->items[i]);
    sw_status status = in_part ? sw_folder_write_part(save, &saver->part) : driver->write(save);
    sw_save_end(held);
    return status;
}

static sw_status write_list(sw_saver *saver, const char *path, const sw_save_options *given,
                            bool in_part) {
    SW_TRY(check_handle(saver));
    sw_save_options options = {.size = sizeof options};
    if (given)
        SW_TRY(sw_sized_read(&options, sizeof options, given, "sw_save_options"));
    const sw_format_driver *driver;
    SW_TRY(sw_format_choose(path, options.format, &driver));
    if (driver != &sw_folder_driver)
        SW_TRY(check_format(saver, path, in_part));
    sw_part_drop(&saver->part);

    sw_job job;
    SW_TRY(sw_job_begin(&job, saver->context, options.progress, options.user));
    sw_save save = {
        .job = &job,
        .path = path,
        .items = saver->items,
        .count = saver->count,
        .metadata = json_string_value(saver->metadata),
        .incremental = options.incremental,
    };
    sw_status status = write_in_job(saver, &save, driver, in_part);
    sw_job_end(&job);
    return status;
}

sw_status sw_saver_write(sw_saver *saver, const char *path, const sw_save_options *options) {
    return write_list(saver, path, options, false);
}

sw_status sw_saver_write_part(sw_saver *saver, const char *path, const sw_save_options *options,
                              const char **part) {
    if (!part)
        return sw_fail(SW_ERROR_ARGUMENT, "`part` is NULL; pass where to put the description");
    *part = NULL;
    SW_TRY(write_list(saver, path, options, true));
    *part = saver->part.text;
    return SW_OK;
}
