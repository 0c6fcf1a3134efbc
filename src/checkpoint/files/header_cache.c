#include "checkpoint/files/header_cache.h"

#include <search.h>

#include "base/numbers.h"

#define MOST_HEADER_BYTES (64 * SW_MIB)

static int compare(const void *first, const void *second) {
    const sw_safetensors *a = first;
    const sw_safetensors *b = second;
    if (a->header_checksum != b->header_checksum)
        return a->header_checksum < b->header_checksum ? -1 : 1;
    return strcmp(a->path, b->path);
}

static void close_file(void *file) {
    sw_safetensors_close(file);
}

static void drop_others(sw_header_cache *cache) {
    tdestroy(cache->others, close_file);
    cache->others = NULL;
    cache->header_bytes = 0;
}

/* A header of one page costs little to parse again. */
static void put_away(sw_header_cache *cache, sw_safetensors *file) {
    bool is_long = file && file->header_bytes > SW_FILE_MAX_ALIGNMENT;
    if (is_long && cache->header_bytes + file->header_bytes > MOST_HEADER_BYTES)
        drop_others(cache);
    if (!is_long || !tsearch(file, &cache->others, compare)) {
        sw_safetensors_close(file);
        return;
    }
    cache->header_bytes += file->header_bytes;
    sw_file_close(file->file);
    file->file = NULL;
}

/* Should the file have changed meanwhile, its tensors fail the checksums that were kept. */
static sw_status take_back(sw_header_cache *cache, sw_safetensors *file) {
    uint64_t bytes;
    SW_TRY(sw_file_open(file->path, &file->file, &bytes));
    tdelete(file, &cache->others, compare);
    cache->header_bytes -= file->header_bytes;
    cache->latest = file;
    return SW_OK;
}

static sw_status replace_latest(sw_header_cache *cache, const sw_safetensors *wanted,
                                sw_buffer buffer) {
    put_away(cache, cache->latest);
    cache->latest = NULL;
    sw_safetensors **kept = tfind(wanted, &cache->others, compare);
    if (kept)
        return take_back(cache, *kept);
    SW_TRY(sw_safetensors_open(wanted->queue, wanted->path, &wanted->header_checksum, buffer,
                               &cache->latest));
    json_decref(cache->latest->metadata);
    cache->latest->metadata = NULL;
    return SW_OK;
}

sw_status sw_header_cache_take(sw_header_cache *cache, sw_queue *queue, const char *path,
                               uint64_t checksum, sw_buffer buffer, const sw_safetensors **file) {
    const sw_safetensors wanted = {
        .queue = queue, .path = (char *)path, .header_checksum = checksum};
    if (!cache->latest || compare(cache->latest, &wanted) != 0)
        SW_TRY(replace_latest(cache, &wanted, buffer));
    *file = cache->latest;
    return SW_OK;
}

void sw_header_cache_clear(sw_header_cache *cache) {
    drop_others(cache);
    sw_safetensors_close(cache->latest);
    cache->latest = NULL;
}
