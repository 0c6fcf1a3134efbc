#include "checkpoint/folder/reuse.h"

#include "checkpoint/folder/references.h"
#include "tensor/access/copy.h"

/* The tensor's files in the manifest in place, if they hold what it holds now. */
static json_t *unchanged_files(const sw_folder *folder, const json_t *entry, const json_t *before) {
    bool same = json_equal(json_object_get(entry, "id"), json_object_get(before, "id"));
    return same && sw_object_check_files(folder->path, before) == SW_OK
               ? json_object_get(before, "files")
               : NULL;
}

static const char *name_at(const json_t *files, size_t index) {
    return json_string_value(json_object_get(json_array_get(files, index), "file"));
}

static sw_status count_as_live(json_t *live, const json_t *files, uint64_t bytes) {
    for (size_t i = 0; i < json_array_size(files); i++) {
        json_int_t sum = json_integer_value(json_object_get(live, name_at(files, i)));
        if (json_object_set_new(live, name_at(files, i), json_integer(sum + (json_int_t)bytes)))
            return sw_json_fail_memory();
    }
    return SW_OK;
}

/* A file is kept only while half of it is of use, which bounds the waste. */
static bool are_worth_keeping(const json_t *live, const json_t *files) {
    for (size_t i = 0; i < json_array_size(files); i++)
        if (json_integer_value(json_object_get(live, name_at(files, i))) <
            json_integer_value(json_object_get(json_array_get(files, i), "bytes")) / 2)
            return false;
    return json_array_size(files) > 0;
}

static sw_status take_over_files(const sw_save *save, const sw_folder *folder,
                                 const json_t *entries, const json_t *previous, json_t *live) {
    for (const sw_item *item = save->items; item != save->items + save->count; item++) {
        uint64_t fresh = sw_mix(folder->id ^ (uintptr_t)item->tensor) | 1;
        uint64_t id = item->tensor ? sw_tensor_identify(item->tensor, fresh) : 0;
        if (id == 0)
            continue;
        json_t *entry = json_object_get(entries, item->name);
        if (json_object_set_new(entry, "id", sw_json_make_hex(id)) != 0)
            return sw_json_fail_memory();
        json_t *files = unchanged_files(folder, entry, json_object_get(previous, item->name));
        if (files && json_array_extend(json_object_get(entry, "files"), files) != 0)
            return sw_json_fail_memory();
        SW_TRY(count_as_live(live, files, item->bytes));
    }
    return SW_OK;
}

sw_status sw_reuse_tensors(const sw_save *save, const sw_folder *folder, const json_t *entries,
                           const json_t *previous, json_t *moved) {
    json_t *live = json_object(); /* From a file's name to its bytes that are still of use. */
    sw_status status =
        live ? take_over_files(save, folder, entries, previous, live) : sw_json_fail_memory();
    for (size_t i = 0; i < save->count && status == SW_OK; i++) {
        const sw_item *item = &save->items[i];
        json_t *entry = json_object_get(entries, item->name);
        json_t *files = json_object_get(entry, "files");
        if (are_worth_keeping(live, files)) {
            save->job->total -= item->bytes;
        } else if (json_array_size(files) > 0) {
            json_array_clear(files);
            status = json_object_set(moved, item->name, entry) ? sw_json_fail_memory() : SW_OK;
        }
    }
    json_decref(live);
    return status;
}
