#include "table/log/log.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"

enum {
    ENOUGH_CANDIDATES = 4096
};

uint32_t sw_log_segment_records(size_t extent_bytes, size_t row_bytes) {
    return (uint32_t)(extent_bytes / (SW_RECORD_KEY_BYTES + row_bytes + SW_RECORD_CHECK_BYTES));
}

/* More would mean less copying; this much keeps a log of wide rows within twice their bytes. */
uint64_t sw_log_allowance(uint64_t rows, uint32_t segment_records) {
    return (rows + rows / 4 * 3) / segment_records + 2;
}

/* Beyond the allowance: the segment being opened, and the cleaner's. */
size_t sw_log_directory_bytes(uint64_t rows, uint32_t segment_records) {
    return rows == 0 ? 0 : (sw_log_allowance(rows, segment_records) + 2) * sizeof(sw_segment);
}

void sw_log_init(sw_log *log, sw_swap *swap, size_t row_bytes, uint64_t salt) {
    *log = (sw_log){
        .swap = swap,
        .checksummer = sw_checksummer_best(),
        .salt = salt,
        .row_bytes = row_bytes,
        .record_bytes = SW_RECORD_KEY_BYTES + row_bytes + SW_RECORD_CHECK_BYTES,
        .segment_records = sw_log_segment_records(swap->extent_bytes, row_bytes),
        .open = SW_NO_SEGMENT,
    };
}

uint64_t sw_log_offset(const sw_log *log, uint32_t number) {
    return (uint64_t)sw_log_segment(log, number)->extent * log->swap->extent_bytes;
}

static uint32_t unused_segment(sw_log *log) {
    if (log->segments == log->known)
        return log->known++;
    do
        log->cursor = (log->cursor + 1) % log->known;
    while (sw_log_segment(log, log->cursor)->in_use);
    return log->cursor;
}

sw_status sw_log_open_segment(sw_log *log) {
    if ((log->segments + 1) * sizeof(sw_segment) > log->directory.bytes)
        return sw_fail(SW_ERROR_STATE, "the log has outgrown its directory; report this fault");
    uint32_t extent;
    SW_TRY(sw_swap_take(log->swap, &extent));
    log->open = unused_segment(log);
    log->open_records = 0;
    log->segments++;
    sw_segment *segment = sw_log_segment(log, log->open);
    segment->extent = extent;
    segment->live = 0;
    segment->in_use = true;
    segment->unreadable = false;
    return SW_OK;
}

void sw_log_release_segment(sw_log *log, uint32_t number) {
    sw_segment *segment = sw_log_segment(log, number);
    sw_swap_return(log->swap, segment->extent);
    segment->in_use = false;
    segment->generation++;
    log->live -= segment->live;
    log->segments--;
    if (log->open == number)
        log->open = SW_NO_SEGMENT;
}

/* The search starts at the open segment, whose number was last cleaned, and so moves around. */
static uint32_t find_emptiest(const sw_log *log, uint32_t least_if_unreadable) {
    uint32_t open = sw_log_has_room(log) ? log->open : SW_NO_SEGMENT;
    uint32_t number = log->open == SW_NO_SEGMENT ? 0 : log->open;
    uint32_t best = SW_NO_SEGMENT;
    uint32_t least = UINT32_MAX;
    for (uint32_t seen = 0; seen < log->known; seen++) {
        if (least == 0 || (seen >= ENOUGH_CANDIDATES && least <= sw_log_sparse_records(log)))
            break;
        const sw_segment *segment = sw_log_segment(log, number);
        if (segment->live < least && segment->in_use && number != open) {
            bool is_stuck = segment->unreadable && segment->live > 0;
            uint32_t live = (uint32_t)sw_max(segment->live, is_stuck ? least_if_unreadable : 0);
            best = live < least ? number : best;
            least = (uint32_t)sw_min(least, live);
        }
        number = number + 1 == log->known ? 0 : number + 1;
    }
    return best;
}

uint32_t sw_log_emptiest(const sw_log *log) {
    return find_emptiest(log, 0);
}

uint32_t sw_log_next_to_clean(const sw_log *log) {
    return find_emptiest(log, sw_log_sparse_records(log) + 1);
}

/* Records */

static uint32_t checksum(const sw_log *log, const char *record) {
    return (uint32_t)log->checksummer->once(record, SW_RECORD_KEY_BYTES + log->row_bytes);
}

static uint32_t check_of(const sw_log *log, const char *record) {
    uint32_t check;
    memcpy(&check, record + SW_RECORD_KEY_BYTES + log->row_bytes, SW_RECORD_CHECK_BYTES);
    return check;
}

/* The newest record is in the open segment, which saves a division. */
static void seal_newest(const sw_log *log, char *record, uint64_t place, uint32_t sum) {
    uint32_t check = sum ^ sw_log_seal(log, place, sw_log_segment(log, log->open)->generation);
    memcpy(record + SW_RECORD_KEY_BYTES + log->row_bytes, &check, SW_RECORD_CHECK_BYTES);
}

void sw_record_write(const sw_log *log, char *record, uint64_t place, int64_t key,
                     const void *row) {
    memcpy(record, &key, SW_RECORD_KEY_BYTES);
    if (row)
        memcpy(record + SW_RECORD_KEY_BYTES, row, log->row_bytes);
    seal_newest(log, record, place, checksum(log, record));
}

void sw_record_move(const sw_log *log, char *record, uint64_t place, const char *original,
                    uint64_t from) {
    memcpy(record, original, SW_RECORD_KEY_BYTES + log->row_bytes);
    seal_newest(log, record, place, check_of(log, original) ^ sw_log_seal_at(log, from));
}

int64_t sw_record_key(const char *record) {
    int64_t key;
    memcpy(&key, record, SW_RECORD_KEY_BYTES);
    return key;
}

bool sw_record_is_valid(const sw_log *log, const char *record, int64_t key, uint32_t seal) {
    return sw_record_key(record) == key && check_of(log, record) == (checksum(log, record) ^ seal);
}

sw_status sw_record_damaged(const sw_log *log, int64_t key) {
    return sw_fail(SW_ERROR_CORRUPT,
                   "the row of key %" PRId64 " fails its checksum in the swap file in %s; check "
                   "that disk, and erase the key to go on without its row",
                   key, log->swap->folder);
}

sw_status sw_record_unreadable(const sw_failure *failure, int64_t key) {
    return sw_fail_errno(SW_ERROR_IO, failure->error_number,
                         "%s; or erase key %" PRId64 " to go on without its row", failure->message,
                         key);
}
