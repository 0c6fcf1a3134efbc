#include "checkpoint/folder/manifest.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/os_folder.h"
#include "base/os_memory.h"
#include "checkpoint/files/place.h"
#include "checkpoint/files/stream.h"

#define FORMAT_NAME "stepwell-checkpoint"
#define MOST_BYTES (64 * SW_MIB)
#define HEX_DIGITS "0123456789abcdef"

/* A text ends with the checksum of all that comes before it, and one of these. */
#define ENDING "\"\n}\n"
#define PART_ENDING "\"}"

enum {
    DIGITS = 16,
    MOST_TAIL_BYTES = DIGITS + sizeof ENDING - 1,
    SIGNATURE_BYTES = 64,
    MOST_NUMBER_DIGITS = 20, /* In a file's name. */
};

json_t *sw_hex_make(uint64_t bits) {
    return json_sprintf("%016" PRIx64, bits);
}

bool sw_hex_read(const json_t *object, const char *key, uint64_t *bits) {
    const char *text = json_string_value(json_object_get(object, key));
    if (!text || strspn(text, HEX_DIGITS) != DIGITS || text[DIGITS])
        return false;
    *bits = strtoull(text, NULL, 16);
    return true;
}

json_t *sw_manifest_make(const char *metadata, json_t *objects) {
    return json_pack("{s:s,s:i,s:s?,s:o}", "format", FORMAT_NAME, "version", SW_FORMAT_VERSION,
                     "metadata", metadata, "objects", objects);
}

/* The text */

static void put_tail(const char *text, size_t bytes, const char *ending, char *tail) {
    snprintf(tail, DIGITS + strlen(ending) + 1, "%016" PRIx64 "%s",
             (uint64_t)XXH3_64bits(text, bytes), ending);
}

static bool is_sealed(const char *text, size_t bytes, const char *ending) {
    size_t tail_bytes = DIGITS + strlen(ending);
    if (bytes < tail_bytes)
        return false;
    char tail[MOST_TAIL_BYTES + 1];
    put_tail(text, bytes - tail_bytes, ending, tail);
    return memcmp(tail, text + bytes - tail_bytes, tail_bytes) == 0;
}

static sw_status check_limits(const char *text, size_t bytes) {
    sw_text most = sw_size_text(MOST_BYTES);
    const char *limit = bytes > MOST_BYTES ? most.text : sw_json_find_excess(text, bytes);
    if (!limit)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT,
                   "the manifest would pass its limit of %s; save fewer objects, less metadata, or "
                   "in full",
                   limit);
}

/* The caller frees `*text`, after a failure too. */
static sw_status make_text(json_t *manifest, size_t flags, const char *ending, char **text) {
    *text = NULL;
    if (json_object_set_new(manifest, "xxh3", json_string("")) != 0)
        return sw_json_fail_memory();
    SW_TRY(sw_json_dump(manifest, flags, MOST_TAIL_BYTES, text));
    size_t bytes = (size_t)(strrchr(*text, '"') - *text);
    put_tail(*text, bytes, ending, *text + bytes);
    return check_limits(*text, strlen(*text));
}

sw_status sw_manifest_write_part(json_t *manifest, char **part) {
    return make_text(manifest, JSON_COMPACT, PART_ENDING, part);
}

sw_status sw_manifest_read_part(const char *part, json_t **manifest) {
    *manifest = NULL;
    size_t bytes = part ? strnlen(part, MOST_BYTES + 1) : 0;
    if (bytes > MOST_BYTES || !is_sealed(part, bytes, PART_ENDING))
        return SW_OK;
    sw_status status = sw_json_parse(part, bytes, 0, JSON_REJECT_DUPLICATES, manifest);
    return status == SW_ERROR_CORRUPT ? SW_OK : status;
}

/* The file */

static sw_status refuse_foreign(const char *path) {
    return sw_fail(SW_ERROR_CORRUPT,
                   "'%s' is damaged, or not the manifest of a Stepwell checkpoint; check the path",
                   path);
}

static sw_status parse(const char *path, const char *text, size_t bytes, json_t **manifest) {
    sw_status status = sw_json_parse(text, bytes, 0, JSON_REJECT_DUPLICATES, manifest);
    if (status == SW_ERROR_CORRUPT)
        return sw_fail(status,
                       "'%s' is truncated, damaged or no manifest: it %s; check the path, or "
                       "restore it from a copy",
                       path, sw_last_error());
    SW_TRY(status);
    const char *format = json_string_value(json_object_get(*manifest, "format"));
    if (!format || strcmp(format, FORMAT_NAME) != 0)
        return refuse_foreign(path);
    SW_TRY(sw_description_check_version(*manifest, path));
    if (!is_sealed(text, bytes, ENDING))
        return sw_fail(SW_ERROR_CORRUPT,
                       "'%s' fails its checksum: it is damaged, or was edited, if only in its "
                       "spacing or line ends; restore it from a copy",
                       path);
    return SW_OK;
}

static sw_status read_text(sw_job *job, sw_file *file, size_t bytes, char **text) {
    if (!(*text = sw_os_allocate(bytes + 1)))
        return SW_ERROR_SYSTEM;
    sw_input *input;
    SW_TRY(sw_input_open(job->context->queue, file, 0, bytes, job->memory, &input));
    sw_status status = sw_input_read(input, *text, bytes);
    sw_input_close(input);
    return status;
}

sw_status sw_manifest_read(sw_job *job, const char *folder, json_t **manifest, uint64_t *bytes,
                           bool *ours) {
    *manifest = NULL;
    *ours = false;
    sw_path path;
    SW_TRY(sw_path_join(folder, SW_MANIFEST_NAME, &path));
    sw_file *file;
    SW_TRY(sw_file_open(path.text, &file, bytes));
    char *text = NULL;
    sw_status status =
        *bytes <= MOST_BYTES
            ? read_text(job, file, *bytes, &text)
            : sw_fail(SW_ERROR_CORRUPT, "'%s' passes a manifest's limit of %s; check the path",
                      path.text, sw_size_text(MOST_BYTES).text);
    sw_file_close(file);
    if (status == SW_OK) {
        *ours = memmem(text, sw_min(*bytes, SIGNATURE_BYTES), FORMAT_NAME, strlen(FORMAT_NAME));
        /* Parsing takes many times a text's size. A small one may be ours, reordered. */
        status = *ours || *bytes < SW_MIB ? parse(path.text, text, *bytes, manifest)
                                          : refuse_foreign(path.text);
    }
    sw_os_free(text);
    if (status != SW_OK) {
        json_decref(*manifest);
        *manifest = NULL;
    }
    return status;
}

static sw_status write_text(sw_job *job, sw_file *file, const char *text) {
    size_t bytes = strlen(text);
    sw_output *output;
    SW_TRY(sw_output_open(job->context->queue, file, 0, job->memory, &output));
    sw_status status = sw_output_write(output, text, bytes);
    if (status == SW_OK)
        status = sw_output_flush(output);
    sw_output_close(output);
    SW_TRY(status);
    return sw_file_finish(file, bytes);
}

sw_status sw_manifest_write(sw_job *job, const char *path, json_t *manifest) {
    char *text;
    sw_file *file = NULL;
    sw_status status = make_text(manifest, JSON_INDENT(1), ENDING, &text);
    if (status == SW_OK)
        status = sw_file_create_new(path, &file);
    if (status == SW_OK)
        status = write_text(job, file, text);
    sw_file_close(file);
    sw_os_free(text);
    return status;
}

/* References */

static bool is_own_name(const char *name, const char *ending) {
    const size_t start = strlen("stepwell-");
    if (strncmp(name, "stepwell-", start) != 0 || strspn(name + start, HEX_DIGITS) != DIGITS ||
        name[start + DIGITS] != '-')
        return false;
    const char *number = name + start + DIGITS + 1;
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
           sw_hex_read(entry, "header_xxh3", &reference->checksum);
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

sw_status sw_object_each_reference(const json_t *object, sw_reference_visitor visit, void *user) {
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
    return sw_object_each_reference(object, check_file, &folder);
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
        if (sw_object_each_reference(json_array_get(objects, i), list_file, files) != SW_OK) {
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
    sw_status status =
        files ? sw_object_each_reference(object, list_file, files) : sw_json_fail_memory();
    *bytes = sw_manifest_sum_files(files);
    json_decref(files);
    return status;
}
