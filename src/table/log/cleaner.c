#include "table/log/cleaner.h"

#include "table/log/scan.h"

/* At its allowance a log's emptiest segment is over two fifths free, so this many gain more than
 * the one segment that is about to be opened. */
enum {
    MOST_CLEANED_AT_ONCE = 4,
    /* More than this many in one call is no bad sector, but a disk that has failed. */
    MOST_PASSED_OVER = 3,
};

/* Fuller segments are not worth copying, however short the disk is. */
#define FULLEST_VICTIM 0.95

static void forget_copy(void *cache, uint64_t slot) {
    sw_slot_tag(cache, slot)->has_copy = false;
}

static void cancel_next_cleaning(sw_table_store *store) {
    sw_failure failure = sw_failure_save();
    (void)sw_context_wait(store->context, &store->next_cleaning.token);
    sw_failure_restore(&failure);
    store->next_cleaning.table = NULL;
}

/* Tags keep only a generation's low byte. Before one can repeat, they all forget their copies;
 * segments age together, so one pass serves for all of them. */
static void release(sw_table *table, uint32_t segment) {
    sw_log *log = &table->log;
    if (table->store->next_cleaning.table == table &&
        table->store->next_cleaning.segment == segment)
        cancel_next_cleaning(table->store);
    table->cleaning_is_stuck = false;
    sw_writer_discard(&table->store->writer, log, segment);
    if (++sw_log_segment(log, segment)->recent_releases < UINT8_MAX)
        return;
    sw_cache_each(&table->cache, forget_copy, &table->cache);
    for (uint32_t number = 0; number < log->known; number++)
        sw_log_segment(log, number)->recent_releases = 0;
}

typedef struct cleaning {
    sw_table *table;
    sw_status written;
} cleaning;

/* Nothing is checked, so a damaged record stays damaged and stops nothing else. */
static sw_status move_record(void *user, int64_t key, uint64_t place, const char *record) {
    cleaning *work = user;
    sw_table *table = work->table;
    uint64_t new_place;
    char *copy;
    work->written = sw_writer_append(&table->store->writer, &table->log, &new_place, &copy);
    SW_TRY(work->written);
    sw_record_move(&table->log, copy, new_place, record, place);
    sw_log_retire(&table->log, place);
    sw_entry_set(sw_index_find(&table->index, key), sw_location_make(SW_LOGGED, new_place));
    return SW_OK;
}

/* The segment's bytes if they were read ahead, or NULL. */
static char *take_image(sw_table *table, uint32_t segment) {
    sw_next_cleaning *next = &table->store->next_cleaning;
    if (next->table != table || next->segment != segment)
        return NULL;
    next->table = NULL;
    return sw_context_wait(table->context, &next->token) == SW_OK ? next->image.base : NULL;
}

static sw_status clean(sw_table *table, uint32_t segment) {
    char *image = take_image(table, segment);
    sw_gate_close(&table->gate);
    cleaning work = {table, SW_OK};
    sw_status status = sw_scan_image(table, segment, image, move_record, &work);
    if (status == SW_OK)
        release(table, segment);
    else if (status == SW_ERROR_IO && work.written == SW_OK)
        sw_log_segment(&table->log, segment)->unreadable = true;
    sw_gate_open(&table->gate);
    return status;
}

static uint64_t allowance(const sw_table *table) {
    return sw_log_allowance(sw_table_rows(table), table->log.segment_records);
}

static bool can_be_emptied(const sw_log *log, uint32_t segment) {
    uint32_t room = sw_log_has_room(log) ? log->segment_records - log->open_records : 0;
    return log->swap->spares > 0 || sw_log_segment(log, segment)->live <= room;
}

/* The table with the emptiest segment that is worth cleaning, or NULL. */
static sw_table *find_victim(const sw_table_store *store, uint32_t *segment) {
    sw_table *victim = NULL;
    double least = FULLEST_VICTIM;
    SW_EACH_TABLE(table, store) {
        uint32_t number = sw_log_emptiest(&table->log);
        if (number == SW_NO_SEGMENT || !can_be_emptied(&table->log, number))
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

/* Cleans until an extent is free for the cleaner, and one more if `log` is given and is full. */
static sw_status free_extents(sw_table_store *store, const sw_log *log) {
    for (;;) {
        unsigned wanted = log && !sw_log_has_room(log) ? 2 : 1;
        sw_status status = sw_swap_reserve(&store->context->swap, wanted);
        uint32_t segment = SW_NO_SEGMENT;
        sw_table *victim = status == SW_OK ? NULL : find_victim(store, &segment);
        if (!victim)
            return status;
        SW_TRY(clean(victim, segment));
    }
}

/* A cleaning that failed midway may have used the cleaner's extent. It has to be finished before
 * other records take the room that it needs, unless the disk has another extent. */
static sw_status regain_own_extent(sw_table_store *store) {
    return store->context->swap.spares == 0 ? free_extents(store, NULL) : SW_OK;
}

/* Cleans one segment. One that turns out to be unreadable keeps its rows, and another goes
 * instead, as long as the cleaner has an extent to move that one's to. */
static sw_status clean_next(sw_table *table) {
    const sw_log *log = &table->log;
    for (int passed = 0;; passed++) {
        uint32_t number = log->swap->spares > 0 ? sw_log_next_to_clean(log) : sw_log_emptiest(log);
        if (number == SW_NO_SEGMENT)
            return SW_OK;
        const sw_segment *segment = sw_log_segment(log, number);
        bool was_known = segment->unreadable;
        sw_status status = clean(table, number);
        if (status == SW_OK || was_known || !segment->unreadable || passed == MOST_PASSED_OVER)
            return status;
        SW_TRY(regain_own_extent(table->store));
    }
}

sw_status sw_cleaner_make_room(sw_table *table) {
    sw_log *log = &table->log;
    SW_TRY(regain_own_extent(table->store));
    if (sw_log_has_room(log))
        return SW_OK;
    for (int i = 0; i < MOST_CLEANED_AT_ONCE && log->segments >= allowance(table); i++)
        SW_TRY(clean_next(table));
    return free_extents(table->store, log);
}

/* One segment short of the allowance, so that the cleaning is done before a record needs it. */
static void start_next_cleaning(sw_table *table) {
    const sw_log *log = &table->log;
    sw_context *context = table->context;
    sw_next_cleaning *next = &table->store->next_cleaning;
    if (context->layout.cleaning_bytes == 0 || log->segments + 1 < allowance(table) ||
        table->cleaning_is_stuck)
        return;
    uint32_t segment = sw_log_next_to_clean(log);
    if (segment == SW_NO_SEGMENT || !sw_log_is_sparse(log, segment) ||
        sw_writer_records_on_disk(&table->store->writer, log, segment) < log->segment_records ||
        sw_region_grow(&next->image, &context->host, context->layout.cleaning_bytes) != SW_OK)
        return;
    /* It needs no read now, but its records could come back to life while it waited. */
    if (sw_log_segment(log, segment)->live == 0) {
        (void)clean(table, segment);
        return;
    }
    next->table = table;
    next->segment = segment;
    next->span = (sw_file_span){
        next->image.base, sw_log_offset(log, segment),
        sw_round_up(log->segment_records * log->record_bytes, SW_FILE_MAX_ALIGNMENT)};
    sw_queue_submit(context->queue, &next->token, context->swap.file, SW_FILE_READ, &next->span, 1);
}

void sw_cleaner_work_ahead(sw_table *table) {
    sw_next_cleaning *next = &table->store->next_cleaning;
    sw_failure failure = sw_failure_save();
    sw_table *victim = next->table;
    if (victim && table->log.swap->spares > 0 && sw_queue_poll(table->context->queue, &next->token))
        victim->cleaning_is_stuck = clean(victim, next->segment) != SW_OK;
    if (!next->table)
        start_next_cleaning(table);
    sw_failure_restore(&failure);
}

sw_status sw_cleaner_shrink_swap(sw_table_store *store) {
    sw_swap *swap = &store->context->swap;
    uint64_t allowed = sw_excess(swap->most_extents, swap->withheld);
    /* The cleaner's own extent stays, wherever there is a log to clean. */
    while (swap->in_use > 0 && swap->in_use >= allowed) {
        uint32_t segment = SW_NO_SEGMENT;
        sw_table *victim = find_victim(store, &segment);
        if (!victim)
            return sw_fail(SW_ERROR_BUDGET, "tables fill the disk budget; raise offload_disk_size");
        SW_TRY(clean(victim, segment));
    }
    sw_swap_trim_to(swap, allowed - swap->in_use);
    return SW_OK;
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
    while (table->log.segments > allowance(table) && clean_next(table) == SW_OK)
        continue;
    sw_gate_open(&table->gate);
    sw_swap_trim(table->log.swap);
}
