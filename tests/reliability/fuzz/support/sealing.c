#include "sealing.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#define METADATA "__metadata__"
#define INNER_MANIFEST "stepwell.manifest"
#define TENSOR_SUMS "stepwell.xxh3"
#define HEADER_SUM "stepwell.header_xxh3"

enum {
    DIGITS = 16
};

static void put_digits(char *digits, uint64_t bits) {
    char text[DIGITS + 1];
    (void)snprintf(text, sizeof text, "%016" PRIx64, bits);
    memcpy(digits, text, DIGITS);
}

json_t *hex_text(uint64_t bits) {
    return json_sprintf("%016" PRIx64, bits);
}

json_t *json_at(const json_t *root, const char *path) {
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        root = json_is_array(root) ? json_array_get(root, strtoul(path, NULL, 10))
                                   : json_object_getn(root, path, length);
        assert_non_null(root);
    }
    return (json_t *)root;
}

void json_put(json_t *root, const char *path, const char *key, json_t *value) {
    assert_int_equal(json_object_set_new(json_at(root, path), key, value), 0);
}

/* Manifests */

static contents seal(const void *text, size_t size, const char *ending) {
    char *sealed = NEW(char, size + SEAL_BYTES + 2);
    char *digits = stpcpy(mempcpy(sealed, text, size - (size > 0)), ",\"xxh3\":\"");
    put_digits(digits, XXH3_64bits(sealed, (size_t)(digits - sealed)));
    return (contents){(size_t)(stpcpy(digits + DIGITS, ending) - sealed), sealed};
}

contents seal_manifest(const void *text, size_t size) {
    return seal(text, size, "\"\n}\n");
}

contents seal_part(const void *text, size_t size) {
    return seal(text, size, "\"}");
}

json_t *read_manifest(void) {
    json_t *manifest = json_load_file(MANIFEST, 0, NULL);
    assert_int_equal(json_object_del(manifest, "xxh3"), 0);
    return manifest;
}

void write_manifest_text(const void *text, size_t size) {
    contents sealed = seal_manifest(text, size);
    write_file(MANIFEST, sealed.bytes, sealed.size);
    free(sealed.bytes);
}

void write_manifest(const json_t *manifest) {
    char *text = json_dumps(manifest, JSON_COMPACT);
    write_manifest_text(text, strlen(text));
    free(text);
}

/* Data files */

json_t *read_header(const char *path, contents *data) {
    contents file = read_file(path);
    uint64_t length;
    memcpy(&length, file.bytes, sizeof length);
    size_t start = sizeof length + le64toh(length);
    json_t *header = json_loadb(file.bytes + sizeof length, le64toh(length), 0, NULL);
    assert_non_null(header);
    json_t *metadata = json_object_get(header, METADATA);
    const char *inner = json_string_value(json_object_get(metadata, INNER_MANIFEST));
    if (inner)
        json_object_set_new(metadata, INNER_MANIFEST, json_loads(inner, 0, NULL));
    if (data)
        *data = (contents){file.size - start,
                           memmove(file.bytes, file.bytes + start, file.size - start)};
    else
        free(file.bytes);
    return header;
}

static contents assemble(contents header, contents data) {
    uint64_t length = htole64(header.size);
    contents file = {sizeof length + header.size + data.size, NULL};
    file.bytes = NEW(char, file.size);
    char *end = mempcpy(mempcpy(file.bytes, &length, sizeof length), header.bytes, header.size);
    if (data.size > 0)
        memcpy(end, data.bytes, data.size);
    return file;
}

void write_safetensors_text(const char *path, contents header, contents data) {
    contents file = assemble(header, data);
    write_file(path, file.bytes, file.size);
    free(file.bytes);
}

typedef struct span {
    uint64_t start, end;
} span;

static int by_start(const void *a, const void *b) {
    uint64_t starts[] = {((const span *)a)->start, ((const span *)b)->start};
    return (starts[0] > starts[1]) - (starts[0] < starts[1]);
}

static json_t *sum_tensors(json_t *header, contents data) {
    span *spans = NEW(span, json_object_size(header));
    size_t count = 0;
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const json_t *offsets = json_object_get(json_object_iter_value(at), "data_offsets");
        span found = {(uint64_t)json_integer_value(json_array_get(offsets, 0)),
                      (uint64_t)json_integer_value(json_array_get(offsets, 1))};
        if (found.start < found.end && found.end <= data.size)
            spans[count++] = found;
    }
    qsort(spans, count, sizeof *spans, by_start);
    char *digits = NEW(char, DIGITS *count + 1);
    for (size_t i = 0; i < count; i++)
        put_digits(digits + DIGITS * i,
                   XXH3_64bits(data.bytes + spans[i].start, spans[i].end - spans[i].start));
    json_t *sums = json_string(digits);
    free(digits);
    free(spans);
    return sums;
}

static bool has_text(const json_t *metadata, const char *key) {
    return json_is_string(json_object_get(metadata, key));
}

uint64_t write_safetensors(const char *path, const json_t *header, contents data) {
    static const char blank[] = "\"" HEADER_SUM "\":\"0000000000000000";
    json_t *copy = json_deep_copy(header);
    json_t *metadata = json_object_get(copy, METADATA);
    char *inner = json_dumps(json_object_get(metadata, INNER_MANIFEST), JSON_COMPACT);
    if (inner)
        json_object_set_new(metadata, INNER_MANIFEST, json_string(inner));
    if (has_text(metadata, TENSOR_SUMS))
        json_object_set_new(metadata, TENSOR_SUMS, sum_tensors(copy, data));
    if (has_text(metadata, HEADER_SUM))
        json_object_set_new(metadata, HEADER_SUM, hex_text(0));

    char *text = json_dumps(copy, JSON_COMPACT);
    contents file = assemble((contents){strlen(text), text}, data);
    uint64_t sum = XXH3_64bits(file.bytes, file.size - data.size);
    char *place = memmem(file.bytes, file.size - data.size, blank, strlen(blank));
    if (place)
        put_digits(place + strlen(blank) - DIGITS, sum);
    write_file(path, file.bytes, file.size);
    free(file.bytes);
    free(text);
    free(inner);
    json_decref(copy);
    return sum;
}
