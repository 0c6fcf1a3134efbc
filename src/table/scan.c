#include "table/scan.h"

#include <string.h>

typedef struct scan {
    sw_table *table;
    sw_record_visitor visit;
    void *user;
    char *bytes;
    uint64_t first_place;
    uint32_t records;
    uint32_t unseen;
    sw_status status;
} scan;

static char *record_at(const scan *segment, uint64_t number) {
    return segment->bytes + number * segment->table->log.record_bytes;
}

/* Copies what is still in write buffers too, as a visitor may cause those to be reused. */
static sw_status load(scan *segment, uint32_t number) {
    sw_store *store = segment->table->store;
    const sw_log *log = &segment->table->log;
    uint32_t on_disk = sw_writer_records_on_disk(&store->writer, log, number);
    SW_TRY(sw_stage_read_segment(&store->stage, log, number, on_disk, &segment->bytes));
    for (uint32_t i = on_disk; i < segment->records; i++)
        memcpy(record_at(segment, i), sw_writer_find(&store->writer, log, segment->first_place + i),
               log->record_bytes);
    return SW_OK;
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
        SW_TRY(segment->visit(segment->user, keys[i], place, record_at(segment, first + i)));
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
    const char *record = record_at(segment, number);
    if (sw_record_key(record) != key)
        segment->status = segment->visit(segment->user, key, sw_payload_of(location), record);
    return false;
}

sw_status sw_scan_segment(sw_table *table, uint32_t segment, sw_record_visitor visit, void *user) {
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
    SW_TRY(load(&state, segment));
    for (size_t first = 0; first < state.records && state.unseen > 0; first += SW_CHUNK)
        SW_TRY(visit_chunk(&state, first, sw_min(state.records - first, SW_CHUNK)));
    if (state.unseen > 0)
        sw_index_filter(&table->index, visit_if_damaged, &state);
    return state.status;
}
