#include "table/cleaner.h"

#include <string.h>

#include "table/scan.h"

/* At its allowance a log's emptiest segment is over two fifths free, so this many gain more than
 * the one segment that is about to be opened. */
enum {
    MOST_CLEANED_AT_ONCE = 4
};

/* Fuller segments are not worth copying, however short the disk is. */
#define FULLEST_VICTIM 0.95

typedef struct released {
    const sw_table *table;
    uint32_t segment;
} released;

static void forget_copy(void *user, uint64_t slot) {
    const released *gone = user;
    sw_tag *tag = sw_slot_tag(&gone->table->cache, slot);
    if (tag->has_copy && sw_tag_copy(tag) / gone->table->log.segment_records == gone->segment)
        tag->has_copy = false;
}

static void release(sw_table *table, uint32_t segment) {
    sw_writer_discard(&table->store->writer, &table->log, segment);
    /* Tags keep only a generation's low byte, which is about to repeat. */
    if ((uint8_t)sw_log_segment(&table->log, segment)->generation == 0)
        sw_cache_each(&table->cache, forget_copy, &(released){table, segment});
}

/* The bytes are copied as they are, so a damaged record stays damaged and stops nothing else. */
static sw_status move_record(void *user, int64_t key, uint64_t place, const char *record) {
    sw_table *table = user;
    uint64_t new_place;
    char *copy;
    SW_TRY(sw_writer_append(&table->store->writer, &table->log, &new_place, &copy));
    memcpy(copy, record, table->log.record_bytes);
    sw_log_retire(&table->log, place);
    sw_entry_set(sw_index_find(&table->index, key), sw_location_make(SW_LOGGED, new_place));
    return SW_OK;
}

static sw_status clean(sw_table *table, uint32_t segment) {
    sw_gate_close(&table->gate);
    sw_status status = sw_scan_segment(table, segment, move_record, table);
    if (status == SW_OK)
        release(table, segment);
    sw_gate_open(&table->gate);
    return status;
}

static uint64_t allowance(const sw_table *table) {
    return sw_log_allowance(sw_table_rows(table), table->log.segment_records);
}

/* The table with the emptiest segment that is worth cleaning, or NULL. */
static sw_table *find_victim(const sw_store *store, uint32_t *segment) {
    sw_table *victim = NULL;
    double least = FULLEST_VICTIM;
    SW_EACH_TABLE(table, store) {
        uint32_t number = sw_log_emptiest(&table->log);
        if (number == SW_NO_SEGMENT)
            continue;
        double fill =
            (double)sw_log_segment(&table->log, number)->live / table->log.segment_records;
        if (fill <= least) {
            least = fill;
            victim = table;
            *segment = number;
        }
    }
    return victim;
}

sw_status sw_cleaner_make_room(sw_table *table) {
    sw_log *log = &table->log;
    for (int i = 0; i < MOST_CLEANED_AT_ONCE && log->segments >= allowance(table); i++)
        SW_TRY(clean(table, sw_log_emptiest(log)));
    for (;;) {
        sw_status status = sw_swap_reserve(log->swap, sw_log_has_room(log) ? 1 : 2);
        uint32_t segment = SW_NO_SEGMENT;
        sw_table *victim = status == SW_OK ? NULL : find_victim(table->store, &segment);
        if (!victim)
            return status;
        SW_TRY(clean(victim, segment));
    }
}

void sw_cleaner_drop_log(sw_table *table) {
    for (uint32_t segment = 0; table->log.segments > 0; segment++)
        if (sw_log_segment(&table->log, segment)->in_use)
            release(table, segment);
    table->spilled = false;
    sw_swap_trim(table->log.swap);
}

void sw_cleaner_tidy(sw_table *table) {
    sw_gate_close(&table->gate);
    if (table->log.live == 0)
        sw_cleaner_drop_log(table);
    while (table->log.segments > allowance(table) &&
           clean(table, sw_log_emptiest(&table->log)) == SW_OK)
        continue;
    sw_gate_open(&table->gate);
    sw_swap_trim(table->log.swap);
}
