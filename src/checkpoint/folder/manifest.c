#include "checkpoint/folder/manifest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/os_memory.h"
#include "checkpoint/files/place.h"
#include "checkpoint/files/stream.h"

#define FORMAT_NAME "stepwell-checkpoint"
#define MOST_BYTES (64 * SW_MIB)

/* A text ends with the checksum of all that comes before it, and one of these. */
#define ENDING "\"\n}\n"
#define PART_ENDING "\"}"

enum {
    MOST_TAIL_BYTES = SW_HEX_DIGITS + sizeof ENDING - 1,
    SIGNATURE_BYTES = 64,
};

json_t *sw_manifest_make(const char *metadata, json_t *objects) {
    return json_pack("{s:s,s:i,s:s?,s:o}", "format", FORMAT_NAME, "version", SW_FORMAT_VERSION,
                     "metadata", metadata, "objects", objects);
}

/* The text */

static void put_tail(const char *text, size_t bytes, const char *ending, char *tail) {
    snprintf(tail, SW_HEX_DIGITS + strlen(ending) + 1, "%016" PRIx64 "%s",
             (uint64_t)XXH3_64bits(text, bytes), ending);
}

static bool is_sealed(const char *text, size_t bytes, const char *ending) {
    size_t tail_bytes = SW_HEX_DIGITS + strlen(ending);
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
    return sw_input_read_once(job->context->queue, file, 0, job->memory, *text, bytes);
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
    SW_TRY(sw_output_write_once(job->context->queue, file, 0, job->memory, text, bytes));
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
