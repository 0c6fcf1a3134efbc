#include "table/walk/snapshot.h"

#include "table/budget/capacity.h"
#include "table/walk/changes.h"

static bool owe_row(void *walk, sw_entry entry) {
    if (sw_has_row(sw_entry_location(entry)))
        sw_walk_owe(walk, entry);
    return false;
}

static bool owe_count(void *walk, sw_entry entry) {
    sw_location location = sw_entry_location(entry);
    if (!sw_has_row(location) && location != SW_TOMBSTONE)
        sw_walk_owe(walk, entry);
    return false;
}

static bool owe_count_or_erasure(void *walk, sw_entry entry) {
    if (!sw_has_row(sw_entry_location(entry)))
        sw_walk_owe(walk, entry);
    return false;
}

sw_snapshot_size sw_snapshot_count(sw_table *table) {
    sw_gate_enter(&table->gate);
    sw_snapshot_size size = {sw_table_rows(table), sw_table_pending_keys(table)};
    sw_gate_leave(&table->gate);
    return size;
}

void sw_snapshot_begin(sw_walk *walk, sw_table *table, sw_snapshot_part part) {
    static const struct {
        sw_entry_visitor owe;
        unsigned lacking;
    } parts[] = {
        [SW_SNAPSHOT_ROWS] = {owe_row, 0},
        [SW_SNAPSHOT_COUNTS] = {owe_count, 0},
        [SW_SNAPSHOT_UNSAVED_ROWS] = {owe_row, SW_MARK_SAVED},
        [SW_SNAPSHOT_UNSAVED_COUNTS] = {owe_count_or_erasure, SW_MARK_SAVED},
    };
    sw_walk_begin(walk, table, SW_NOTE_OWED_TO_SAVE);
    if (parts[part].owe == owe_row || table->index.count > sw_snapshot_count(table).rows)
        sw_changes_pass(table, (sw_choice){parts[part].lacking, 0}, false, parts[part].owe, walk);
}

static bool count_entry(void *user, sw_entry entry) {
    sw_snapshot_size *size = user;
    ++*(sw_has_row(sw_entry_location(entry)) ? &size->rows : &size->counts);
    return false;
}

sw_snapshot_size sw_snapshot_count_unsaved(sw_table *table) {
    sw_snapshot_size size = {0, 0};
    sw_changes_pass(table, (sw_choice){SW_MARK_SAVED, 0}, false, count_entry, &size);
    return size;
}

static bool mark_saved(void *table, sw_entry entry) {
    sw_entry_set_marks(entry, sw_entry_marks(entry) | SW_MARK_SAVED);
    return sw_changes_settle(table, entry);
}

void sw_snapshot_mark_saved(sw_table *table, uint64_t save_id) {
    sw_changes_pass(table, (sw_choice){SW_MARK_SAVED, 0}, true, mark_saved, table);
    sw_table_lock(table);
    table->changes.tracked |= SW_MARK_SAVED;
    table->changes.save_id = save_id;
    table->changes.unsaved_erasures = 0;
    sw_capacity_settle(table);
    sw_table_unlock(table);
}
