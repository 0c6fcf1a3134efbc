/* Reading a safetensors file, of which nothing is trusted until it is checked. */
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "base/os_memory.h"
#include "checkpoint/files/json.h"
#include "checkpoint/files/safetensors_private.h"
#include "checkpoint/files/signature.h"

#define RESTORE "restore it from a copy"

/* `cause` is a literal format with at least one argument. */
#define fail_damaged(file, cause, ...) \
    sw_fail(SW_ERROR_CORRUPT, "'%s' is damaged: " cause "; " RESTORE, (file)->path, __VA_ARGS__)

static sw_status fail_truncated(const sw_safetensors *file, uint64_t needed) {
    return sw_fail(SW_ERROR_CORRUPT,
                   "'%s' is truncated: it has %s bytes, and needs at least %s; " RESTORE,
                   file->path, sw_count_text(file->bytes).text, sw_count_text(needed).text);
}

static sw_status fail_tensor(const sw_safetensors *file, const char *name, const char *cause) {
    return fail_damaged(file, "the tensor '%.200s' %s", name, cause);
}

/* Other programs copy a file's metadata when they rewrite it, and with that the checksums. */
static sw_status fail_checksum(const sw_safetensors *file, const char *tensor) {
    return sw_fail(SW_ERROR_CORRUPT, "in '%s', the %s%.200s%s does not match its checksum: %s",
                   file->path, tensor ? "tensor '" : "header", tensor ? tensor : "",
                   tensor ? "'" : "",
                   file->pinned ? "the file is damaged; " RESTORE
                                : "either the file is damaged, so " RESTORE ", or another program "
                                  "rewrote it and kept the old checksums, so remove the "
                                  "stepwell.* keys from its metadata");
}

/* The header's bytes */

static bool may_start_header(char first) {
    return first != '\0' && strchr("{ \t\r\n", first);
}

/* Finds how many bytes come before the data. */
static sw_status measure_header(sw_safetensors *file, sw_buffer buffer) {
    char start[SW_SIGNATURE_BYTES] = {0};
    size_t size = sw_min(file->bytes, sizeof start);
    SW_TRY(sw_input_read_once(file->queue, file->file, 0, buffer, start, size));
    uint64_t length;
    memcpy(&length, start, sizeof length);
    length = le64toh(length);

    const char *kind = sw_signature_describe(start, size);
    bool plausible = size <= SW_LENGTH_BYTES ? !kind : may_start_header(start[SW_LENGTH_BYTES]);
    if (!plausible || length == 0 || length > UINT32_MAX)
        return sw_fail(SW_ERROR_CORRUPT, "'%s' is not a safetensors file: %s", file->path,
                       kind ? kind
                            : "it does not start with a header's length and '{'; check the path, "
                              "or " RESTORE);
    if (SW_LENGTH_BYTES + length > file->bytes)
        return fail_truncated(file, SW_LENGTH_BYTES + length);
    if (length > SW_SAFETENSORS_MOST_HEADER_BYTES)
        return sw_fail(SW_ERROR_CORRUPT,
                       "'%s' claims a header of %s, over the limit of %s; if it is not damaged, "
                       "split it into files with fewer tensors or less metadata",
                       file->path, sw_size_text(length).text,
                       sw_size_text(SW_SAFETENSORS_MOST_HEADER_BYTES).text);
    file->header_bytes = SW_LENGTH_BYTES + length;
    return SW_OK;
}

static uint64_t parse_checksum(const char *digits) {
    char text[SW_HEX_DIGITS + 1] = {0};
    memcpy(text, digits, SW_HEX_DIGITS);
    return strtoull(text, NULL, 16);
}

/* Whether the header holds these digits, and they are its checksum. */
static bool is_sealed(sw_safetensors *file, const char *digits) {
    char *place = memmem(file->header, file->header_bytes, digits, SW_HEX_DIGITS);
    if (!place)
        return false;
    memset(place, '0', SW_HEX_DIGITS);
    file->header_checksum = XXH3_64bits(file->header, file->header_bytes);
    memcpy(place, digits, SW_HEX_DIGITS);
    return file->header_checksum == parse_checksum(digits);
}

static sw_status read_header(sw_safetensors *file, const uint64_t *expected, sw_buffer buffer) {
    SW_TRY(measure_header(file, buffer));
    file->header = sw_os_allocate(file->header_bytes);
    if (!file->header)
        return SW_ERROR_SYSTEM;
    SW_TRY(
        sw_input_read_once(file->queue, file->file, 0, buffer, file->header, file->header_bytes));
    file->pinned = expected != NULL;
    if (!expected)
        return SW_OK;
    /* Checked before it is parsed, so that damage never reaches the parser. */
    char digits[SW_HEX_DIGITS + 1];
    snprintf(digits, sizeof digits, "%016" PRIx64, *expected);
    if (!is_sealed(file, digits))
        return sw_fail(SW_ERROR_CORRUPT,
                       "in '%s', the header does not match the checksum that was saved for it: the "
                       "file is damaged or was replaced; " RESTORE,
                       file->path);
    return SW_OK;
}

static sw_status parse_header(const sw_safetensors *file, json_t **root) {
    sw_status status =
        sw_json_parse(file->header + SW_LENGTH_BYTES, file->header_bytes - SW_LENGTH_BYTES,
                      SW_LENGTH_BYTES, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, root);
    if (status == SW_ERROR_SYSTEM) {
        sw_safetensors_lack_memory(file);
        return status;
    }
    if (json_is_object(*root))
        return SW_OK;
    return fail_damaged(file, "its header %s", *root ? "is not a JSON object" : sw_last_error());
}

/* Metadata and checksums */

static sw_status take_metadata(sw_safetensors *file, json_t *root) {
    json_t *metadata = json_object_get(root, SW_METADATA_KEY);
    file->metadata = metadata && !json_is_null(metadata) ? json_incref(metadata) : json_object();
    if (!file->metadata) {
        sw_safetensors_lack_memory(file);
        return SW_ERROR_SYSTEM;
    }
    json_object_del(root, SW_METADATA_KEY);
    if (!json_is_object(file->metadata))
        return fail_damaged(file, "its %s is not a JSON object", SW_METADATA_KEY);
    const char *key = sw_safetensors_find_non_text(file->metadata);
    if (key)
        return fail_damaged(file, "the value of '%.200s' in its metadata is not a string", key);
    return SW_OK;
}

/* The metadata's value, if that is `count` hex digits. */
static const char *get_digits(const sw_safetensors *file, const char *key, size_t count) {
    const json_t *value = json_object_get(file->metadata, key);
    const char *digits = json_string_value(value);
    bool valid =
        digits && json_string_length(value) == count && strspn(digits, SW_HEX_LETTERS) == count;
    return valid ? digits : NULL;
}

/* Either key demands the other, so that damage to a key's name cannot switch a check off. */
static sw_status check_header(sw_safetensors *file) {
    file->checksummed = file->pinned || json_object_get(file->metadata, SW_HEADER_CHECKSUM_KEY) ||
                        json_object_get(file->metadata, SW_TENSOR_CHECKSUMS_KEY);
    if (!file->checksummed)
        return SW_OK;
    const char *digits = get_digits(file, SW_HEADER_CHECKSUM_KEY, SW_HEX_DIGITS);
    return digits && is_sealed(file, digits) ? SW_OK : fail_checksum(file, NULL);
}

static sw_status deal_checksums(sw_safetensors *file) {
    if (!file->checksummed)
        return SW_OK;
    const char *digits =
        get_digits(file, SW_TENSOR_CHECKSUMS_KEY, sw_safetensors_count_digits(file));
    if (!digits)
        return fail_damaged(file, "%s in its metadata is not %d hex digits for each tensor",
                            SW_TENSOR_CHECKSUMS_KEY, SW_HEX_DIGITS);
    for (size_t i = 0; i < file->count; i++) {
        sw_safetensors_entry *entry = &file->entries[i];
        entry->has_checksum = true;
        entry->checksum = entry->bytes > 0 ? parse_checksum(digits) : XXH3_64bits("", 0);
        digits += entry->bytes > 0 ? SW_HEX_DIGITS : 0;
    }
    sw_safetensors_drop_checksums(file->metadata);
    return SW_OK;
}

/* Tensors */

/* False unless `list` holds at most `most` integers, none of them negative. */
static bool get_numbers(const json_t *list, size_t most, uint64_t *numbers) {
    if (!json_is_array(list) || json_array_size(list) > most)
        return false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *number = json_array_get(list, i);
        if (!json_is_integer(number) || json_integer_value(number) < 0)
            return false;
        numbers[i] = (uint64_t)json_integer_value(number);
    }
    return true;
}

static sw_status get_dtype(const sw_safetensors *file, const char *name, const json_t *value,
                           sw_dtype *dtype) {
    const char *text = json_string_value(value);
    if (!text || strlen(text) != json_string_length(value))
        return fail_tensor(file, name, "has no dtype");
    if (sw_safetensors_type_named(text, dtype))
        return SW_OK;
    return sw_fail(SW_ERROR_CORRUPT,
                   "in '%s', the tensor '%.200s' has the unknown dtype '%.40s'; if the file is not "
                   "damaged, save the tensor as another type",
                   file->path, name, text);
}

static sw_status add_tensor(sw_safetensors *file, const char *name, const json_t *fields) {
    uint64_t shape[SW_MAX_ARRAY_RANK] = {0};
    const json_t *axes = json_object_get(fields, "shape");
    sw_safetensors_entry entry = {.name = name, .rank = json_array_size(axes), .shape = shape};
    SW_TRY(get_dtype(file, name, json_object_get(fields, "dtype"), &entry.dtype));
    if (entry.rank > SW_MAX_ARRAY_RANK)
        return sw_fail(SW_ERROR_CORRUPT,
                       "in '%s', the tensor '%.200s' has %zu axes, over the limit of %d; save it "
                       "with fewer",
                       file->path, name, entry.rank, SW_MAX_ARRAY_RANK);
    if (!get_numbers(axes, SW_MAX_ARRAY_RANK, shape))
        return fail_tensor(file, name, "has no shape that is a list of whole numbers");
    if (!sw_dtype_array_bytes(entry.dtype, entry.rank, shape, &entry.bytes))
        return fail_tensor(file, name, "has a shape that is too large");
    if (!sw_safetensors_takes(entry.dtype, entry.rank, shape))
        return fail_tensor(file, name, "is not a whole number of bytes");

    uint64_t span[2] = {0};
    const json_t *offsets = json_object_get(fields, "data_offsets");
    if (json_array_size(offsets) != 2 || !get_numbers(offsets, 2, span) || span[0] > span[1])
        return fail_tensor(file, name, "has no data_offsets that are a start and an end");
    if (span[1] - span[0] != entry.bytes)
        return fail_damaged(file, "the tensor '%.200s' has %s bytes, but its shape needs %s", name,
                            sw_count_text(span[1] - span[0]).text, sw_count_text(entry.bytes).text);
    entry.offset = file->header_bytes + span[0];
    return sw_safetensors_add(file, entry);
}

/* Empty tensors that share an offset keep the header's order. */
static int compare_places(const void *first, const void *second) {
    const sw_safetensors_entry *a = *(const sw_safetensors_entry *const *)first;
    const sw_safetensors_entry *b = *(const sw_safetensors_entry *const *)second;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

static sw_status sort_by_place(sw_safetensors *file) {
    sw_safetensors_entry *sorted = sw_os_allocate(file->count * sizeof *sorted);
    if (!sorted)
        return SW_ERROR_SYSTEM;
    qsort(file->by_name, file->count, sizeof(sw_safetensors_entry *), compare_places);
    for (size_t i = 0; i < file->count; i++)
        sorted[i] = *file->by_name[i];
    sw_os_free(file->entries);
    file->entries = sorted;
    sw_safetensors_index(file);
    return SW_OK;
}

static sw_status check_layout(const sw_safetensors *file) {
    uint64_t end = file->header_bytes;
    for (size_t i = 0; i < file->count; i++) {
        const sw_safetensors_entry *entry = &file->entries[i];
        if (entry->offset != end)
            return fail_tensor(file, entry->name,
                               entry->offset < end ? "overlaps another" : "follows a hole");
        end += entry->bytes;
    }
    if (end > file->bytes)
        return fail_truncated(file, end);
    if (end < file->bytes)
        return fail_damaged(file, "%s bytes at its end belong to no tensor",
                            sw_count_text(file->bytes - end).text);
    return SW_OK;
}

static sw_status interpret(sw_safetensors *file, json_t *root) {
    SW_TRY(take_metadata(file, root));
    SW_TRY(check_header(file));
    SW_TRY(sw_safetensors_reserve(file, json_object_size(root)));
    const char *name;
    json_t *fields;
    json_object_foreach(root, name, fields) {
        SW_TRY(add_tensor(file, name, fields));
    }
    SW_TRY(sort_by_place(file));
    SW_TRY(check_layout(file));
    return deal_checksums(file);
}

static sw_status load(sw_safetensors *file, const uint64_t *expected, sw_buffer buffer) {
    SW_TRY(sw_file_open(file->path, &file->file, &file->bytes));
    SW_TRY(read_header(file, expected, buffer));
    json_t *root;
    sw_status status = parse_header(file, &root);
    if (status == SW_OK)
        status = interpret(file, root);
    json_decref(root);
    sw_os_free(file->header);
    file->header = NULL;
    return status;
}

sw_status sw_safetensors_open(sw_queue *queue, const char *path, const uint64_t *expected,
                              sw_buffer buffer, sw_safetensors **file) {
    sw_safetensors *made;
    SW_TRY(sw_safetensors_new(queue, path, &made));
    sw_status status = load(made, expected, buffer);
    if (status == SW_OK)
        *file = made;
    else
        sw_safetensors_close(made);
    return status;
}

sw_status sw_safetensors_check(const sw_safetensors *file, const sw_safetensors_entry *entry,
                               sw_input *input) {
    uint64_t checksum = sw_input_take_checksum(input);
    if (entry->has_checksum && checksum != entry->checksum)
        return fail_checksum(file, entry->name);
    return SW_OK;
}

sw_status sw_safetensors_pour(const sw_safetensors *file, const sw_safetensors_entry *entry,
                              sw_buffer buffer, sw_sink sink) {
    sw_input *input;
    SW_TRY(sw_input_open(file->queue, file->file, entry->offset, entry->bytes, buffer, &input));
    sw_status status = sw_input_pour(input, entry->bytes, sink);
    if (status == SW_OK)
        status = sw_safetensors_check(file, entry, input);
    sw_input_close(input);
    return status;
}
