#include "table/log/scan.h"

#include <string.h>

enum {
    PAGE = SW_FILE_MAX_ALIGNMENT,
    LEAST_SECTOR = 512,
    MOST_BAD_SECTORS = 32
};

typedef struct scan {
    sw_table *table;
    sw_record_visitor visit;
    void *user;
    char *bytes;
    uint64_t first_place;
    uint32_t records;
    uint32_t unseen;
    unsigned bad_sectors;
    sw_failure read_failure;
    sw_status status;
} scan;

static char *record_at(const scan *segment, uint64_t number) {
    return segment->bytes + number * segment->table->log.record_bytes;
}

/* A few bad sectors must not keep the rest of a segment from being cleaned. Reads them all one by
 * one, and zeroes those that fail; the first failure is kept for whoever needs a record there. */
static sw_status salvage(scan *segment, uint32_t number, uint32_t records) {
    sw_stage *stage = &segment->table->store->stage;
    const sw_log *log = &segment->table->log;
    segment->read_failure = sw_failure_save();
    /* If the file was cut, this brings the segment back as zeros, which are damaged records. */
    (void)sw_file_allocate(log->swap->file, sw_log_offset(log, number), log->swap->extent_bytes);
    size_t sector = sw_max(sw_file_alignment(log->swap->file), LEAST_SECTOR);
    for (size_t at = 0; at < records * log->record_bytes; at += sector) {
        sw_status status = sw_stage_read_segment(stage, log, number, at, sector, &segment->bytes);
        if (status == SW_OK)
            continue;
        if (status != SW_ERROR_IO || ++segment->bad_sectors > MOST_BAD_SECTORS)
            return status;
        memset(segment->bytes + at, 0, sector);
    }
    return SW_OK;
}

/* Copies what is still in write buffers too, as a visitor may cause those to be reused. */
static sw_status load(scan *segment, uint32_t number) {
    sw_table_store *store = segment->table->store;
    const sw_log *log = &segment->table->log;
    uint32_t on_disk = sw_writer_records_on_disk(&store->writer, log, number);
    sw_status status =
        sw_stage_read_segment(&store->stage, log, number, 0,
                              sw_round_up(on_disk * log->record_bytes, PAGE), &segment->bytes);
    SW_TRY(status == SW_ERROR_IO ? salvage(segment, number, on_disk) : status);
    for (uint32_t i = on_disk; i < segment->records; i++)
        memcpy(record_at(segment, i), sw_writer_find(&store->writer, log, segment->first_place + i),
               log->record_bytes);
    return SW_OK;
}

/* A sector may become readable again, so a record that reaches into one is left where it is. */
static sw_status visit_record(const scan *segment, int64_t key, uint64_t number) {
    const char *record = record_at(segment, number);
    const sw_log *log = &segment->table->log;
    uint64_t place = segment->first_place + number;
    if (segment->bad_sectors > 0 &&
        !sw_record_is_valid(log, record, key, sw_log_seal_at(log, place)))
        return sw_record_unreadable(&segment->read_failure, key);
    return segment->visit(segment->user, key, place, record);
}

static sw_status visit_chunk(scan *segment, size_t first, size_t count) {
    int64_t keys[SW_CHUNK] = {0};
    sw_location locations[SW_CHUNK];
    for (size_t i = 0; i < count; i++)
        keys[i] = sw_record_key(record_at(segment, first + i));
    sw_index_locate(&segment->table->index, keys, count, locations);
    for (size_t i = 0; i < count; i++) {
        uint64_t place = segment->first_place + first + i;
        if (locations[i] != sw_location_make(SW_LOGGED, place))
            continue;
        segment->unseen--;
        SW_TRY(visit_record(segment, keys[i], first + i));
    }
    return SW_OK;
}

/* A record whose key is damaged can only be found from the index. */
static bool visit_if_damaged(void *user, sw_entry entry) {
    scan *segment = user;
    sw_location location = sw_entry_location(entry);
    uint64_t number = sw_payload_of(location) - segment->first_place;
    if (segment->status != SW_OK || sw_kind_of(location) != SW_LOGGED || number >= segment->records)
        return false;
    int64_t key = sw_index_key(&segment->table->index, entry);
    if (sw_record_key(record_at(segment, number)) != key)
        segment->status = visit_record(segment, key, number);
    return false;
}

sw_status sw_scan_image(sw_table *table, uint32_t segment, char *image, sw_record_visitor visit,
                        void *user) {
    const sw_log *log = &table->log;
    scan state = {
        .table = table,
        .visit = visit,
        .user = user,
        .first_place = (uint64_t)segment * log->segment_records,
        .records = sw_log_records_in(log, segment),
        .unseen = sw_log_segment(log, segment)->live,
    };
    if (state.unseen == 0)
        return SW_OK;
    state.bytes = image;
    if (!image)
        SW_TRY(load(&state, segment));
    for (size_t first = 0; first < state.records && state.unseen > 0; first += SW_CHUNK)
        SW_TRY(visit_chunk(&state, first, sw_min(state.records - first, SW_CHUNK)));
    if (state.unseen > 0)
        sw_index_filter(&table->index, visit_if_damaged, &state);
    return state.status;
}

sw_status sw_scan_segment(sw_table *table, uint32_t segment, sw_record_visitor visit, void *user) {
    return sw_scan_image(table, segment, NULL, visit, user);
}
