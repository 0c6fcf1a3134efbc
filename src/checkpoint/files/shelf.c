#include "checkpoint/files/shelf.h"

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

static void drop_others(sw_shelf *shelf) {
    tdestroy(shelf->others, close_file);
    shelf->others = NULL;
    shelf->header_bytes = 0;
}

/* A header of one page costs little to parse again. */
static void put_away(sw_shelf *shelf, sw_safetensors *file) {
    bool is_long = file && file->header_bytes > SW_FILE_MAX_ALIGNMENT;
    if (is_long && shelf->header_bytes + file->header_bytes > MOST_HEADER_BYTES)
        drop_others(shelf);
    if (!is_long || !tsearch(file, &shelf->others, compare)) {
        sw_safetensors_close(file);
        return;
    }
    shelf->header_bytes += file->header_bytes;
    sw_file_close(file->file);
    file->file = NULL;
}

/* Should the file have changed meanwhile, its tensors fail the checksums that were kept. */
static sw_status take_back(sw_shelf *shelf, sw_safetensors *file) {
    uint64_t bytes;
    SW_TRY(sw_file_open(file->path, &file->file, &bytes));
    tdelete(file, &shelf->others, compare);
    shelf->header_bytes -= file->header_bytes;
    shelf->latest = file;
    return SW_OK;
}

static sw_status replace_latest(sw_shelf *shelf, const sw_safetensors *wanted, sw_buffer buffer) {
    put_away(shelf, shelf->latest);
    shelf->latest = NULL;
    sw_safetensors **kept = tfind(wanted, &shelf->others, compare);
    if (kept)
        return take_back(shelf, *kept);
    SW_TRY(sw_safetensors_open(wanted->queue, wanted->path, &wanted->header_checksum, buffer,
                               &shelf->latest));
    json_decref(shelf->latest->metadata);
    shelf->latest->metadata = NULL;
    return SW_OK;
}

sw_status sw_shelf_take(sw_shelf *shelf, sw_queue *queue, const char *path, uint64_t checksum,
                        sw_buffer buffer, const sw_safetensors **file) {
    const sw_safetensors wanted = {
        .queue = queue, .path = (char *)path, .header_checksum = checksum};
    if (!shelf->latest || compare(shelf->latest, &wanted) != 0)
        SW_TRY(replace_latest(shelf, &wanted, buffer));
    *file = shelf->latest;
    return SW_OK;
}

void sw_shelf_clear(sw_shelf *shelf) {
    drop_others(shelf);
    sw_safetensors_close(shelf->latest);
    shelf->latest = NULL;
}
