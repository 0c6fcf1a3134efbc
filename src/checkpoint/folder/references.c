#include "checkpoint/folder/references.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/os_folder.h"
#include "checkpoint/files/place.h"

enum {
    MOST_NUMBER_DIGITS = 20 /* In a file's name. */
};

static bool is_own_name(const char *name, const char *ending) {
    const size_t start = strlen("stepwell-");
    if (strncmp(name, "stepwell-", start) != 0 ||
        strspn(name + start, SW_HEX_LETTERS) != SW_HEX_DIGITS || name[start + SW_HEX_DIGITS] != '-')
        return false;
    const char *number = name + start + SW_HEX_DIGITS + 1;
    size_t digits = strspn(number, "0123456789");
    return digits > 0 && digits <= MOST_NUMBER_DIGITS && strcmp(number + digits, ending) == 0;
}

bool sw_manifest_is_own_name(const char *name) {
    return is_own_name(name, ".safetensors") || is_own_name(name, ".tmp");
}

/* Files share marks, so that a reader of very many holds few locks. */
uint32_t sw_manifest_mark_of(const char *own_name) {
    return 1 + strtoull(own_name + strlen("stepwell-"), NULL, 16) % SW_FILE_MARKS;
}

bool sw_reference_read(const json_t *entry, sw_reference *reference) {
    reference->name = json_string_value(json_object_get(entry, "file"));
    return reference->name && is_own_name(reference->name, ".safetensors") &&
           sw_json_count(entry, "bytes", &reference->bytes) &&
           sw_json_hex(entry, "header_xxh3", &reference->checksum);
}

static sw_status each_in(const json_t *holder, sw_reference_visitor visit, void *user) {
    const json_t *files = json_object_get(holder, "files");
    for (size_t i = 0; i < json_array_size(files); i++)
        SW_TRY(visit(user, json_array_get(files, i)));
    return SW_OK;
}

sw_status sw_shard_each_reference(const json_t *shard, sw_reference_visitor visit, void *user) {
    const json_t *saves = json_object_get(shard, "saves");
    for (size_t i = 0; i < json_array_size(saves); i++)
        SW_TRY(each_in(json_array_get(saves, i), visit, user));
    return SW_OK;
}

static sw_status each_of_object(const json_t *object, sw_reference_visitor visit, void *user) {
    const json_t *shards = json_object_get(object, "shards");
    for (size_t i = 0; i < json_array_size(shards); i++)
        SW_TRY(sw_shard_each_reference(json_array_get(shards, i), visit, user));
    return each_in(object, visit, user);
}

static sw_status check_file(void *user, const json_t *entry) {
    const char *folder = *(const char **)user;
    sw_reference reference;
    if (!sw_reference_read(entry, &reference))
        return sw_fail(SW_ERROR_CORRUPT,
                       "the manifest of '%s' names a file wrongly; restore it from a copy", folder);
    sw_path path;
    SW_TRY(sw_path_join(folder, reference.name, &path));
    uint64_t bytes;
    int error = sw_os_path_inspect(path.text, NULL, &bytes);
    if (error == ENOENT)
        return sw_fail(SW_ERROR_CORRUPT, "'%s' is missing; restore it from a copy", path.text);
    if (error)
        return sw_fail_errno(SW_ERROR_IO, error, "cannot read '%s': %s; %s", path.text,
                             sw_errno_text(error).text, sw_named_file_remedy(error));
    if (bytes != reference.bytes)
        return sw_fail(SW_ERROR_CORRUPT,
                       "'%s' is %s: it has %s bytes in place of %s; restore it from a copy",
                       path.text, bytes < reference.bytes ? "truncated" : "damaged",
                       sw_count_text(bytes).text, sw_count_text(reference.bytes).text);
    return SW_OK;
}

sw_status sw_shard_check_files(const char *folder, const json_t *shard) {
    return sw_shard_each_reference(shard, check_file, &folder);
}

sw_status sw_object_check_files(const char *folder, const json_t *object) {
    return each_of_object(object, check_file, &folder);
}

static sw_status list_file(void *files, const json_t *entry) {
    sw_reference reference;
    if (sw_reference_read(entry, &reference) &&
        json_object_set(files, reference.name, json_object_get(entry, "bytes")) != 0)
        return sw_json_fail_memory();
    return SW_OK;
}

json_t *sw_manifest_list_files(const json_t *manifest) {
    json_t *files = json_object();
    const json_t *objects = json_object_get(manifest, "objects");
    for (size_t i = 0; files && i < json_array_size(objects); i++) {
        if (each_of_object(json_array_get(objects, i), list_file, files) != SW_OK) {
            json_decref(files);
            return NULL;
        }
    }
    return files;
}

uint64_t sw_manifest_sum_files(json_t *files) {
    uint64_t bytes = 0;
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at))
        bytes += (uint64_t)json_integer_value(json_object_iter_value(at));
    return bytes;
}

sw_status sw_object_measure_files(const json_t *object, uint64_t *bytes) {
    json_t *files = json_object();
    sw_status status = files ? each_of_object(object, list_file, files) : sw_json_fail_memory();
    *bytes = sw_manifest_sum_files(files);
    json_decref(files);
    return status;
}
