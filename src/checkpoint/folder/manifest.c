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

/* The file ends with the checksum of all that comes before it, and this. */
#define ENDING "\"\n}\n"

enum {
    DIGITS = 16,
    TAIL_BYTES = DIGITS + sizeof ENDING - 1,
    SIGNATURE_BYTES = 64,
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

/* The file */

static void make_tail(const char *text, size_t bytes, char tail[TAIL_BYTES + 1]) {
    snprintf(tail, TAIL_BYTES + 1, "%016" PRIx64 ENDING, (uint64_t)XXH3_64bits(text, bytes));
}

static sw_status refuse_foreign(const char *path) {
    return sw_fail(SW_ERROR_CORRUPT,
                   "'%s' is damaged, or not the manifest of a Stepwell checkpoint; check the path",
                   path);
}

static sw_status parse(const char *path, const char *text, size_t bytes, json_t **manifest) {
    json_error_t error;
    *manifest = json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &error);
    if (!*manifest && json_error_code(&error) == json_error_out_of_memory)
        return sw_json_fail_memory();
    if (!*manifest)
        return sw_fail(
            SW_ERROR_CORRUPT,
            "'%s' is truncated, damaged or no manifest: it is not valid JSON on line %d; "
            "check the path, or restore it from a copy",
            path, error.line);
    const char *format = json_string_value(json_object_get(*manifest, "format"));
    if (!format || strcmp(format, FORMAT_NAME) != 0)
        return refuse_foreign(path);
    SW_TRY(sw_description_check_version(*manifest, path));
    /* Its format alone is longer than the tail. */
    char tail[TAIL_BYTES + 1];
    make_tail(text, bytes - TAIL_BYTES, tail);
    if (memcmp(tail, text + bytes - TAIL_BYTES, TAIL_BYTES) != 0)
        return sw_fail(SW_ERROR_CORRUPT,
                       "'%s' fails its checksum: it is damaged, or was edited, if only in its "
                       "spacing or line ends; restore it from a copy",
                       path);
    return SW_OK;
}

static sw_status read_text(sw_job *job, sw_io_file *file, size_t bytes, char **text) {
    if (!(*text = sw_os_allocate(bytes + 1)))
        return SW_ERROR_SYSTEM;
    sw_input *input;
    SW_TRY(sw_input_open(job->context->io, file, 0, bytes, job->memory, &input));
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
    sw_io_file *file;
    SW_TRY(sw_io_file_open(job->context->io, path.text, &file, bytes));
    char *text = NULL;
    sw_status status =
        *bytes <= MOST_BYTES
            ? read_text(job, file, *bytes, &text)
            : sw_fail(SW_ERROR_CORRUPT, "'%s' passes a manifest's limit of %s; check the path",
                      path.text, sw_size_text(MOST_BYTES).text);
    sw_io_file_close(file);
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

static sw_status write_text(sw_job *job, sw_io_file *file, const char *text, size_t bytes) {
    char tail[TAIL_BYTES + 1];
    make_tail(text, bytes, tail);
    sw_output *output;
    SW_TRY(sw_output_open(job->context->io, file, 0, job->memory, &output));
    sw_status status = sw_output_write(output, text, bytes);
    if (status == SW_OK)
        status = sw_output_write(output, tail, TAIL_BYTES);
    if (status == SW_OK)
        status = sw_output_flush(output);
    sw_output_close(output);
    SW_TRY(status);
    return sw_io_file_finish(file, bytes + TAIL_BYTES);
}

sw_status sw_manifest_write(sw_job *job, const char *path, json_t *manifest) {
    char *text = json_object_set_new(manifest, "xxh3", json_string("")) == 0
                     ? json_dumps(manifest, JSON_INDENT(1))
                     : NULL;
    if (!text)
        return sw_json_fail_memory();
    size_t bytes = (size_t)(strrchr(text, '"') - text);
    sw_io_file *file = NULL;
    sw_status status = bytes + TAIL_BYTES <= MOST_BYTES
                           ? sw_io_file_create_new(job->context->io, path, &file)
                           : sw_fail(SW_ERROR_ARGUMENT,
                                     "the manifest would pass its limit of %s; save fewer objects, "
                                     "less metadata, or in full",
                                     sw_size_text(MOST_BYTES).text);
    if (status == SW_OK)
        status = write_text(job, file, text, bytes);
    sw_io_file_close(file);
    free(text);
    return status;
}

/* References */

bool sw_manifest_is_own_name(const char *name) {
    const size_t start = strlen("stepwell-");
    if (strncmp(name, "stepwell-", start) != 0 || strspn(name + start, HEX_DIGITS) != DIGITS ||
        name[start + DIGITS] != '-')
        return false;
    const char *number = name + start + DIGITS + 1;
    const char *ending = number + strspn(number, "0123456789");
    return ending > number && (strcmp(ending, ".safetensors") == 0 || strcmp(ending, ".tmp") == 0);
}

/* Files share marks, so that a reader of very many holds few locks. */
uint32_t sw_manifest_mark_of(const char *own_name) {
    return 1 + strtoull(own_name + strlen("stepwell-"), NULL, 16) % 65536;
}

bool sw_reference_read(const json_t *entry, sw_reference *reference) {
    reference->name = json_string_value(json_object_get(entry, "file"));
    return reference->name && sw_manifest_is_own_name(reference->name) &&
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
                             sw_errno_text(error).text, sw_io_named_remedy(error));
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
