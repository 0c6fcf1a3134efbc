#include "table/walk/changes.h"

#include "table/budget/capacity.h"

enum {
    FEW_ERASURES = 1024,
    STRETCH_BUCKETS = 16384,
};

/* Whoever is not tracked needs to be told of no erasure. */
bool sw_changes_settle(sw_table *table, sw_entry entry) {
    sw_location location = sw_lane_location(entry.bucket, entry.lane);
    if (sw_has_row(location))
        return false;
    unsigned marks = sw_entry_marks(entry) | (SW_ALL_MARKS & ~table->changes.tracked);
    sw_entry_set_marks(entry, marks);
    if (location != SW_TOMBSTONE || marks != SW_ALL_MARKS || sw_entry_notes(&table->index, entry))
        return false;
    table->changes.tombstones--;
    return true;
}

bool sw_changes_note_erasure(sw_table *table, sw_entry entry) {
    sw_changes *changes = &table->changes;
    sw_location location = sw_lane_location(entry.bucket, entry.lane);
    if (location != SW_TOMBSTONE) {
        bool had_row = sw_has_row(location);
        sw_entry_set(entry, SW_TOMBSTONE);
        sw_entry_set_marks(entry, had_row ? 0 : sw_entry_marks(entry) & SW_MARK_EXPORTED);
        changes->dirty |= had_row;
        changes->tombstones++;
        changes->unsaved_erasures += (changes->tracked & SW_MARK_SAVED) != 0;
    }
    return sw_changes_settle(table, entry);
}

static void stop_tracking_save(sw_changes *changes) {
    changes->tracked &= ~SW_MARK_SAVED;
    changes->save_id = 0;
    changes->unsaved_erasures = 0;
}

static bool erase_entry(void *table, sw_entry entry) {
    return sw_changes_note_erasure(table, entry);
}

void sw_changes_note_clearing(sw_table *table) {
    stop_tracking_save(&table->changes);
    table->changes.dirty |= sw_table_rows(table) > 0;
    if (table->changes.tracked)
        sw_index_filter(&table->index, erase_entry, table);
    else
        table->changes.tombstones = 0;
}

static bool settle_entry(void *table, sw_entry entry) {
    return sw_changes_settle(table, entry);
}

bool sw_changes_shed_erasures(sw_table *table, uint64_t coming) {
    const sw_changes *changes = &table->changes;
    if (!(changes->tracked & SW_MARK_SAVED) ||
        sw_min(changes->unsaved_erasures, changes->tombstones) + coming == 0)
        return false;
    stop_tracking_save(&table->changes);
    sw_index_filter(&table->index, settle_entry, table);
    sw_capacity_settle(table);
    return true;
}

void sw_changes_limit_erasures(sw_table *table) {
    const sw_changes *changes = &table->changes;
    uint64_t keys = table->index.count - changes->tombstones;
    if (sw_min(changes->unsaved_erasures, changes->tombstones) > keys / 2 + FEW_ERASURES)
        sw_changes_shed_erasures(table, 0);
}

sw_status sw_changes_check_no_export(const sw_table *table) {
    if (table->changes.open_export)
        return sw_fail(SW_ERROR_STATE, "the table has an open export; finish or close that first");
    return SW_OK;
}

/* With the turn held, no entry moves between the stretches. */
void sw_changes_pass(sw_table *table, sw_choice choice, bool closes_gate, sw_entry_visitor visit,
                     void *user) {
    uint64_t buckets = sw_index_buckets(&table->index);
    for (uint64_t first = 0; first < buckets; first += STRETCH_BUCKETS) {
        sw_fair_lock_acquire(&table->context->lock);
        if (closes_gate)
            sw_gate_close(&table->gate);
        sw_index_filter_some(&table->index, first, sw_min(first + STRETCH_BUCKETS, buckets), choice,
                             visit, user);
        if (closes_gate)
            sw_gate_open(&table->gate);
        sw_fair_lock_release(&table->context->lock);
    }
}
