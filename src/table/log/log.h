/* A table's rows on disk: equal records in segments, each segment one extent of the swap file.
 *
 * Records are only appended. A place is a segment's number times `segment_records`, plus a record's
 * number in it. A record is live while the index points to it; one whose row is also in memory,
 * unchanged, comes back to life if that row leaves before the segment is cleaned. */
#ifndef SW_TABLE_LOG_LOG_H
#define SW_TABLE_LOG_LOG_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "kernels/checksum/checksum.h"
#include "kernels/mix.h"
#include "memory/swap.h"

/* A record is its key, its row, and a checksum of both under the seal of its place. */
enum {
    SW_RECORD_KEY_BYTES = 8,
    SW_RECORD_CHECK_BYTES = 4
};

#define SW_NO_SEGMENT UINT32_MAX

typedef struct sw_segment {
    uint32_t extent;
    uint32_t live;
    uint32_t generation;     /* Rises each time the segment is released. */
    uint8_t recent_releases; /* Since the cache last forgot its rows' copies. */
    bool in_use : 1;
    bool unreadable : 1; /* A cleaning has failed to read one of its live records. */
    uint8_t owed[2];     /* Rows that a save and an export found here, up to 255. */
} sw_segment;

typedef struct sw_log {
    sw_swap *swap;
    const sw_checksummer *checksummer;
    uint64_t salt; /* Enters the seals, so that another table's record never passes. */
    size_t row_bytes;
    size_t record_bytes;
    uint32_t segment_records;
    sw_region directory; /* Of sw_segment. */
    uint32_t known;      /* Segments that have ever been used. */
    uint32_t cursor;     /* Where the search for an unused one goes on. */
    uint64_t segments;   /* In use. All but the open one are full. */
    uint64_t live;
    uint32_t open;
    uint32_t open_records;
    /* The open segment's last, partly filled page, which the next write repeats. */
    char tail[SW_FILE_MAX_ALIGNMENT];
} sw_log;

uint32_t sw_log_segment_records(size_t extent_bytes, size_t row_bytes);

/* The most segments that cleaning lets a table of `rows` rows hold. */
uint64_t sw_log_allowance(uint64_t rows, uint32_t segment_records);

/* The directory that such a table may need. */
size_t sw_log_directory_bytes(uint64_t rows, uint32_t segment_records);

void sw_log_init(sw_log *log, sw_swap *swap, size_t row_bytes, uint64_t salt);

static inline sw_segment *sw_log_segment(const sw_log *log, uint64_t number) {
    return (sw_segment *)log->directory.base + number;
}

static inline sw_segment *sw_log_segment_at(const sw_log *log, uint64_t place) {
    return sw_log_segment(log, place / log->segment_records);
}

static inline bool sw_log_has_room(const sw_log *log) {
    return log->open != SW_NO_SEGMENT && log->open_records < log->segment_records;
}

static inline uint32_t sw_log_records_in(const sw_log *log, uint32_t number) {
    return number == log->open ? log->open_records : log->segment_records;
}

/* A segment is sparse if it has no more live records than this, the average at the allowance. */
static inline uint32_t sw_log_sparse_records(const sw_log *log) {
    return (uint32_t)((uint64_t)log->segment_records * 4 / 7);
}

static inline bool sw_log_is_sparse(const sw_log *log, uint32_t number) {
    return sw_log_segment(log, number)->live <= sw_log_sparse_records(log);
}

static inline void sw_log_revive(sw_log *log, uint64_t place) {
    sw_log_segment_at(log, place)->live++;
    log->live++;
}

static inline void sw_log_retire(sw_log *log, uint64_t place) {
    sw_log_segment_at(log, place)->live--;
    log->live--;
}

/* Where a segment starts in the swap file. */
uint64_t sw_log_offset(const sw_log *log, uint32_t number);

sw_status sw_log_open_segment(sw_log *log);

/* No write buffer may hold the segment. */
void sw_log_release_segment(sw_log *log, uint32_t number);

/* The full segment with the fewest live records, or SW_NO_SEGMENT. A large log settles for the best
 * of some thousands, if that is sparse. */
uint32_t sw_log_emptiest(const sw_log *log);
/* The same, but an unreadable segment with live records comes only after the sparse ones. */
uint32_t sw_log_next_to_clean(const sw_log *log);

/* Differs for each use of each place. So an older record of the same key, which a lost or
 * misdirected write leaves whole, does not pass. */
static inline uint32_t sw_log_seal(const sw_log *log, uint64_t place, uint32_t generation) {
    return (uint32_t)(sw_mix(log->salt ^ place ^ (uint64_t)generation << 34) >> 32);
}

static inline uint32_t sw_log_seal_at(const sw_log *log, uint64_t place) {
    return sw_log_seal(log, place, sw_log_segment_at(log, place)->generation);
}

/* Fills the record that was last appended, at `place`. With NULL `row`, it has its row already. */
void sw_record_write(const sw_log *log, char *record, uint64_t place, int64_t key, const void *row);
/* The same from the record at `from`. The copy is valid only if that one is. */
void sw_record_move(const sw_log *log, char *record, uint64_t place, const char *original,
                    uint64_t from);
int64_t sw_record_key(const char *record);
/* Whether the record is whole, is `key`'s, and was written under that seal. */
bool sw_record_is_valid(const sw_log *log, const char *record, int64_t key, uint32_t seal);
/* The error for a record of `key` that is not valid. */
sw_status sw_record_damaged(const sw_log *log, int64_t key);
/* The error for a record of `key` whose read has ended in `failure`. */
sw_status sw_record_unreadable(const sw_failure *failure, int64_t key);

#endif
