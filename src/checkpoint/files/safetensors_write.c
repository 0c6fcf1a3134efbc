/* Writing a safetensors file. The header is composed before any data is written, with zeros for its
 * checksums, and those are filled in at the end. */
#include <endian.h>
#include <xxhash.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "base/os_memory.h"
#include "checkpoint/files/json.h"
#include "checkpoint/files/place.h"
#include "checkpoint/files/safetensors_private.h"

/* No tensor's description is shorter, besides its name. */
#define LEAST_ENTRY_BYTES (sizeof "\"\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1]}")

#define MOST_DATA_BYTES (UINT64_C(1) << 62)

static sw_status fail_memory(const sw_safetensors *file) {
    sw_safetensors_lack_memory(file);
    return SW_ERROR_SYSTEM;
}

static sw_status fail_limit(const sw_safetensors *file, const char *limit) {
    return sw_fail(SW_ERROR_ARGUMENT,
                   "cannot write '%s': its header would pass the limit of %s; save fewer arrays "
                   "in one file, or less metadata",
                   file->path, limit);
}

static sw_status fail_too_large(const sw_safetensors *file) {
    return fail_limit(file, sw_size_text(SW_SAFETENSORS_MOST_HEADER_BYTES).text);
}

static sw_status refuse(const sw_safetensors *file, const char *name, const char *cause) {
    return sw_fail(SW_ERROR_ARGUMENT, "cannot write '%.200s' to '%s': %s", name, file->path, cause);
}

/* Offsets count from the start of the data, until the header's length is known. */
static sw_status copy_entries(sw_safetensors *file, const sw_safetensors_entry *entries,
                              size_t count) {
    uint64_t least_header = 0;
    for (size_t i = 0; i < count; i++) {
        least_header += LEAST_ENTRY_BYTES + strlen(entries[i].name);
        if (least_header > SW_SAFETENSORS_MOST_HEADER_BYTES)
            return fail_too_large(file);
    }
    SW_TRY(sw_safetensors_reserve(file, count));
    for (size_t i = 0; i < count; i++) {
        sw_safetensors_entry entry = entries[i];
        if (!sw_safetensors_takes(entry.dtype, entry.rank, entry.shape))
            return refuse(file, entry.name,
                          "safetensors cannot hold its type or shape; use another format");
        sw_dtype_array_bytes(entry.dtype, entry.rank, entry.shape, &entry.bytes);
        entry.offset = file->bytes;
        entry.has_checksum = true;
        entry.checksum = XXH3_64bits("", 0);
        file->bytes += entry.bytes;
        if (file->bytes > MOST_DATA_BYTES)
            return refuse(file, entry.name, "no file can be so long; save fewer arrays in one");
        SW_TRY(sw_safetensors_add(file, entry));
    }
    sw_safetensors_index(file);
    return SW_OK;
}

static sw_status copy_metadata(sw_safetensors *file, const json_t *metadata) {
    file->metadata = metadata ? json_deep_copy(metadata) : json_object();
    if (!file->metadata)
        return fail_memory(file);
    if (!json_is_object(file->metadata))
        return refuse(file, SW_METADATA_KEY, "it must be a JSON object");
    sw_safetensors_drop_checksums(file->metadata);
    const char *key = sw_safetensors_find_non_text(file->metadata);
    return key ? refuse(file, key, "a value in the metadata must be a string") : SW_OK;
}

static json_t *zeros(size_t count) {
    char *text = sw_os_allocate(count);
    json_t *string = text ? json_stringn(memset(text, '0', count), count) : NULL;
    sw_os_free(text);
    return string;
}

/* The checksums come first, so that a search for their keys meets no text of the user's. */
static sw_status describe_metadata(const sw_safetensors *file, json_t *root) {
    json_t *metadata = json_object();
    if (json_object_set_new(root, SW_METADATA_KEY, metadata) != 0 ||
        json_object_set_new(metadata, SW_HEADER_CHECKSUM_KEY, zeros(SW_HEX_DIGITS)) != 0 ||
        json_object_set_new(metadata, SW_TENSOR_CHECKSUMS_KEY,
                            zeros(sw_safetensors_count_digits(file))) != 0 ||
        json_object_update(metadata, file->metadata) != 0)
        return fail_memory(file);
    return SW_OK;
}

static sw_status describe_tensor(const sw_safetensors *file, const sw_safetensors_entry *entry,
                                 json_t *root) {
    if (strcmp(entry->name, SW_METADATA_KEY) == 0)
        return refuse(file, entry->name, "safetensors reserves that name; choose another");
    if (json_object_get(root, entry->name))
        return refuse(file, entry->name, "two tensors have that name; rename one");
    json_error_t error;
    uint64_t end = entry->offset + entry->bytes;
    json_t *named = json_pack_ex(&error, 0, "{s:{s:s,s:o,s:[I,I]}}", entry->name, "dtype",
                                 sw_safetensors_type_name(entry->dtype), "shape",
                                 sw_json_make_shape(entry->rank, entry->shape), "data_offsets",
                                 (json_int_t)entry->offset, (json_int_t)end);
    if (!named && json_error_code(&error) == json_error_invalid_utf8)
        return refuse(file, entry->name, "its name is not UTF-8; choose another");
    int failed = json_object_update(root, named);
    json_decref(named);
    return failed ? fail_memory(file) : SW_OK;
}

static sw_status compose_header(sw_safetensors *file, json_t *root) {
    SW_TRY(describe_metadata(file, root));
    for (size_t i = 0; i < file->count; i++)
        SW_TRY(describe_tensor(file, &file->entries[i], root));
    size_t text_bytes = json_dumpb(root, NULL, 0, JSON_COMPACT);
    if (text_bytes == 0)
        return fail_memory(file);
    file->header_bytes = sw_round_up(SW_LENGTH_BYTES + text_bytes, SW_FILE_MAX_ALIGNMENT);
    size_t length = file->header_bytes - SW_LENGTH_BYTES;
    if (length > SW_SAFETENSORS_MOST_HEADER_BYTES)
        return fail_too_large(file);

    file->header = sw_os_allocate(file->header_bytes);
    if (!file->header)
        return SW_ERROR_SYSTEM;
    memcpy(file->header, &(uint64_t){htole64(length)}, SW_LENGTH_BYTES);
    char *text = memset(file->header + SW_LENGTH_BYTES, ' ', length);
    if (json_dumpb(root, text, length, JSON_COMPACT) != text_bytes)
        return fail_memory(file);
    const char *limit = sw_json_find_excess(text, text_bytes);
    return limit ? fail_limit(file, limit) : SW_OK;
}

static sw_status lay_out(sw_safetensors *file, const sw_safetensors_entry *entries, size_t count,
                         const json_t *metadata) {
    SW_TRY(copy_entries(file, entries, count));
    SW_TRY(copy_metadata(file, metadata));
    json_t *root = json_object();
    sw_status status = root ? compose_header(file, root) : fail_memory(file);
    json_decref(root);
    for (size_t i = 0; i < file->count; i++)
        file->entries[i].offset += file->header_bytes;
    file->bytes += file->header_bytes;
    file->checksummed = true;
    return status;
}

static sw_status create_file(sw_safetensors *file) {
    SW_TRY(sw_file_create_new(file->path, &file->file));
    sw_status status =
        sw_file_allocate(file->file, 0, sw_round_up(file->bytes, SW_FILE_MAX_ALIGNMENT));
    if (status != SW_OK)
        sw_place_discard(file->path);
    return status;
}

sw_status sw_safetensors_create(sw_queue *queue, const char *path,
                                const sw_safetensors_entry *entries, size_t count,
                                const json_t *metadata, sw_safetensors **file) {
    sw_safetensors *made;
    SW_TRY(sw_safetensors_new(queue, path, &made));
    sw_status status = lay_out(made, entries, count, metadata);
    if (status == SW_OK)
        status = create_file(made);
    if (status == SW_OK)
        *file = made;
    else
        sw_safetensors_close(made);
    return status;
}

/* Where the value starts of the key that `opening` spells. */
static char *find_digits(const sw_safetensors *file, const char *opening) {
    size_t length = strlen(opening);
    return (char *)memmem(file->header, file->header_bytes, opening, length) + length;
}

static char *put_checksum(char *digits, uint64_t checksum) {
    for (int i = SW_HEX_DIGITS - 1; i >= 0; i--, checksum /= 16)
        digits[i] = SW_HEX_LETTERS[checksum % 16];
    return digits + SW_HEX_DIGITS;
}

static void seal_header(sw_safetensors *file) {
    char *digits = find_digits(file, SW_TENSOR_CHECKSUMS_KEY "\":\"");
    for (size_t i = 0; i < file->count; i++)
        if (file->entries[i].bytes > 0)
            digits = put_checksum(digits, file->entries[i].checksum);
    digits = find_digits(file, SW_HEADER_CHECKSUM_KEY "\":\"");
    put_checksum(digits, 0);
    file->header_checksum = XXH3_64bits(file->header, file->header_bytes);
    put_checksum(digits, file->header_checksum);
}

sw_status sw_safetensors_finish(sw_safetensors *file, sw_buffer buffer) {
    seal_header(file);
    SW_TRY(
        sw_output_write_once(file->queue, file->file, 0, buffer, file->header, file->header_bytes));
    return sw_file_finish(file->file, file->bytes);
}
