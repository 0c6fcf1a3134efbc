/* A table's state, and what the tables of a context share.
 *
 * Three locks guard them, taken in this order. A table's turn is held to change its keys or their
 * rows, but not to move rows between the tiers; a save keeps it throughout. The context's lock is
 * held to change or move anything, and to read from disk. A table's gate is closed as well while
 * that table changes; so a call that only reads memory enters the gate and takes nothing else. It
 * leaves again before it waits for another lock.
 *
 * A row is in one place: on the device, in the cache, or live in the log. Unless they say
 * otherwise, the functions of this layer that take a table need the context's lock, and close the
 * gates that they must. */
#ifndef SW_TABLE_STORE_H
#define SW_TABLE_STORE_H

#include "base/gate.h"
#include "context/context.h"
#include "table/budget/needs.h"
#include "table/cache/cache.h"
#include "table/cache/cooling.h"
#include "table/cache/ghosts.h"
#include "table/device/state.h"
#include "table/index.h"
#include "table/log/ahead.h"
#include "table/log/log.h"
#include "table/log/reader.h"
#include "table/log/writer.h"
#include "table/options.h"

/* How many keys are located at a time, into arrays on the stack. */
enum {
    SW_CHUNK = SW_SEARCH_KEYS
};

/* A log of that many rows has fewer places than a tag's 34 bits can name, and an index of that many
 * keys has fewer than 2^32 buckets. */
#define SW_MOST_KEYS (UINT64_C(1) << 33)

/* A segment that is being read, to be cleaned once it has landed. */
typedef struct sw_next_cleaning {
    sw_table *table; /* NULL for none. */
    uint32_t segment;
    sw_region image;
    sw_file_span span;
    sw_token token;
} sw_next_cleaning;

typedef struct sw_table_store {
    sw_context *context;
    sw_link tables;
    sw_needs needs;
    sw_writer writer;
    sw_stage stage;
    sw_ahead ahead;
    sw_next_cleaning next_cleaning;
    sw_region scratch;
    sw_ghosts ghosts;
    sw_cooling cooling;
    struct sw_prefetcher *prefetcher;
    sw_table_device_tier device;
    uint64_t held_bytes;    /* By all the tables. */
    uint64_t evicted_bytes; /* Since the tables' activity was last halved. */
    double least_worth;     /* Of a block to any table, at the last search for a donor. */
    uint64_t evictions_until_search;
    atomic_bool crowded; /* Whether rows are leaving memory, or soon will. */
} sw_table_store;

/* What a table has lately done with its memory. */
typedef struct sw_activity {
    uint64_t fills;   /* Rows that came into the cache. */
    uint64_t returns; /* Of those, the ones that keep coming back. */
    uint64_t uses;
    uint64_t uses_counted;
} sw_activity;

/* What a table knows of its exports and saves; see walk/changes.h. */
typedef struct sw_changes {
    unsigned tracked; /* The marks that are kept true. */
    bool dirty;       /* Since the last export was opened. */
    bool loaded;      /* And not yet exported in full. */
    uint64_t save_id; /* The save that SW_MARK_SAVED refers to, or 0. */
    uint64_t tombstones;
    uint64_t unsaved_erasures;
    struct sw_export *open_export;
} sw_changes;

struct sw_table {
    sw_context *context;
    sw_table_store *store;
    sw_link link;
    sw_spec spec;
    atomic_uint references; /* The user's handle, an export, and savers. */
    sw_fair_lock turn;
    sw_gate gate;

    sw_index index;
    sw_device_cache device;
    sw_cache cache;
    sw_log log;
    sw_changes changes;
    uint64_t held_bytes; /* Of the caller's memory. */
    sw_needs needs;
    sw_activity activity;
    atomic_bool spilled;    /* Whether the log may hold rows. */
    bool cleaning_is_stuck; /* Whether cleaning ahead has failed since a segment was released. */

    uint64_t clock;
    uint64_t updates;
    _Atomic uint64_t lookups;
    uint64_t lookups_at_last_write;
    uint64_t lone_writes; /* Keys written with no lookup since the write before. */
    uint64_t misses;
    uint64_t prefetched;
    uint64_t admitted;
    uint64_t expired;
    uint64_t skipped;

    char *first_row;         /* A new row with its state; without its values if they are drawn. */
    const void *missing_row; /* How a key without a row reads, or NULL if that is drawn. */
    float *sum_row;          /* Room for one row in float32. */
    float memory[];          /* Of the three rows above, and of a default_row. */
};

#define SW_EACH_TABLE(table, store)                                                  \
    for (sw_table * (table) = sw_table_store_next(store, &(store)->tables); (table); \
         (table) = sw_table_store_next(store, &(table)->link))

static inline sw_table *sw_table_store_next(const sw_table_store *store, const sw_link *link) {
    return link->next == &store->tables ? NULL : SW_MEMBER_OF(link->next, sw_table, link);
}

static inline uint64_t sw_table_rows(const sw_table *table) {
    return table->device.slots.rows + table->cache.rows + table->log.live;
}

static inline uint64_t sw_table_pending_keys(const sw_table *table) {
    return table->index.count - sw_table_rows(table) - table->changes.tombstones;
}

/* A table of `spec` with that many keys and rows. */
sw_demand sw_table_demand(const sw_spec *spec, uint64_t keys, uint64_t rows);

/* Refuses a NULL table, or one inherited through fork. Needs no lock. */
sw_status sw_table_check(const sw_table *table);

/* Keeps the table until one more sw_table_close. Needs no lock. */
static inline void sw_table_retain(sw_table *table) {
    table->references++;
}

/* Takes the context's lock and closes the gate, and the reverse. */
void sw_table_lock(sw_table *table);
void sw_table_unlock(sw_table *table);

/* The same, after taking the table's turn. */
void sw_table_begin_change(sw_table *table);
void sw_table_end_change(sw_table *table);

/* Sets an entry's age to 0, if ages are kept. */
static inline void sw_table_stamp(const sw_table *table, sw_entry entry) {
    if (table->index.stamped)
        *sw_index_stamp(&table->index, entry) = (uint32_t)table->clock;
}

/* The marks that a newly written row or count may have. Exports do not tell of counts, but may
 * still have to tell of the key's erasure. */
static inline unsigned sw_marks_after_write(sw_location location) {
    return sw_has_row(location) ? 0 : SW_MARK_EXPORTED;
}

/* sw_table_enter, for an entry that is in the index and has no marks to keep. */
static inline void sw_table_enter_new(sw_table *table, sw_entry entry, sw_location location) {
    sw_entry_set(entry, location);
    sw_entry_set_marks(entry, sw_marks_after_write(location));
    table->changes.dirty |= sw_has_row(location);
    sw_table_stamp(table, entry);
}

/* Points a key at its newly written row or count, with an age of 0. If `entry`, the key's, is
 * absent, the index must have room. */
static inline sw_entry sw_table_enter(sw_table *table, int64_t key, sw_entry entry,
                                      sw_location location) {
    unsigned kept = entry.bucket ? sw_entry_marks(entry) : SW_ALL_MARKS;
    table->changes.tombstones -= sw_entry_location(entry) == SW_TOMBSTONE;
    if (!entry.bucket)
        entry = sw_index_insert(&table->index, key, location);
    sw_table_enter_new(table, entry, location);
    sw_entry_set_marks(entry, kept & sw_marks_after_write(location));
    return entry;
}

/* Every how many uses one should warm its row; 0 for none. That costs a cache miss, so a large
 * table takes only samples while memory is plentiful. Needs the gate or the lock. */
size_t sw_table_heat_stride(const sw_table *table);

sw_status sw_table_store_create(sw_context *context, sw_table_store **store);
/* The store must have no tables and no prefetcher. */
void sw_table_store_close(sw_table_store *store);

/* Memory for a call's arrays, at most the layout's scratch_bytes. It never moves. */
sw_status sw_table_store_scratch(sw_table_store *store, size_t bytes, char **scratch);

#endif
