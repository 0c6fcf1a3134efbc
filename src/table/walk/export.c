/* Exports. Opening one moves each key's want of SW_MARK_EXPORTED into a note, so that writes made
 * meanwhile can be told from the changes that it carries. Finishing drops those notes; closing
 * early puts them back. */
#include <string.h>

#include <stepwell/export.h>

#include "base/float_mode.h"
#include "base/os_memory.h"
#include "table/budget/capacity.h"
#include "table/walk/changes.h"
#include "table/walk/walk.h"

struct sw_export {
    sw_table *table;
    sw_fair_lock turn; /* Of the calls on this handle. */
    sw_walk walk;
    bool incremental;
    bool no_reset;
    bool delivered; /* Whether it has given out a key. */
    bool finished;
    bool was_dirty;
    bool was_tracked;
};

static bool open_entry(void *user, sw_entry entry) {
    sw_export *opened = user;
    const sw_index *index = &opened->table->index;
    unsigned marks = sw_entry_marks(entry);
    if (!(marks & SW_MARK_EXPORTED)) {
        sw_entry_set_marks(entry, marks | SW_MARK_EXPORTED);
        sw_entry_set_notes(index, entry, sw_entry_notes(index, entry) | SW_NOTE_MODIFIED);
    }
    if (opened->incremental || sw_has_row(sw_entry_location(entry)))
        sw_walk_owe(&opened->walk, entry);
    return false;
}

static sw_status begin(sw_export *opened) {
    sw_table *table = opened->table;
    sw_changes *changes = &table->changes;
    SW_TRY(sw_changes_check_no_export(table));
    if (opened->incremental && changes->loaded)
        return sw_fail(SW_ERROR_STATE,
                       "the table was loaded, or told to forget its exports, so it cannot "
                       "tell what has changed; finish a full export first");
    sw_table_lock(table);
    opened->was_dirty = changes->dirty;
    opened->was_tracked = changes->tracked & SW_MARK_EXPORTED;
    changes->dirty = false;
    changes->tracked |= SW_MARK_EXPORTED;
    changes->open_export = opened;
    sw_table_unlock(table);

    sw_walk_begin(&opened->walk, table, SW_NOTE_OWED_TO_EXPORT);
    sw_choice choice = {opened->incremental ? SW_MARK_EXPORTED : 0, 0};
    if (!opened->incremental || opened->was_dirty)
        sw_changes_pass(table, choice, true, open_entry, opened);
    return SW_OK;
}

sw_status sw_export_open(sw_table *table, unsigned flags, sw_export **opened) {
    if (!opened)
        return sw_fail(SW_ERROR_ARGUMENT, "`opened` is NULL; pass where to put the new export");
    *opened = NULL;
    SW_TRY(sw_table_check(table));
    if (flags & ~(unsigned)(SW_EXPORT_INCREMENTAL | SW_EXPORT_NO_RESET))
        return sw_fail(SW_ERROR_ARGUMENT, "`flags` is %u; combine only SW_EXPORT_*", flags);
    sw_export *made = sw_os_allocate(sizeof *made);
    if (!made)
        return SW_ERROR_SYSTEM;
    made->table = table;
    made->incremental = flags & SW_EXPORT_INCREMENTAL;
    made->no_reset = flags & SW_EXPORT_NO_RESET;
    sw_fair_lock_acquire(&table->turn);
    sw_status status = begin(made);
    sw_fair_lock_release(&table->turn);
    if (status != SW_OK) {
        sw_os_free(made);
        return status;
    }
    sw_fair_lock_init(&made->turn);
    sw_table_retain(table);
    *opened = made;
    return SW_OK;
}

/* Slices */

typedef struct slice {
    const sw_export *opened;
    int64_t *keys;
    float *rows;
    int32_t *statuses;
    size_t count;
} slice;

static sw_status add_to_slice(void *user, const sw_visit *visit) {
    slice *into = user;
    const sw_table *table = into->opened->table;
    const sw_row_format *format = &table->spec.format;
    if (!visit->row && !into->opened->incremental)
        return SW_OK;
    size_t at = into->count++;
    into->keys[at] = visit->key;
    if (into->statuses)
        into->statuses[at] = !visit->row       ? SW_ROW_ERASED
                             : visit->modified ? SW_ROW_MODIFIED
                                               : SW_ROW_UNCHANGED;
    if (into->rows && visit->row)
        table->context->kernels->gather(format, &visit->row, 1, false,
                                        into->rows + at * format->dim);
    else if (into->rows)
        memset(into->rows + at * format->dim, 0, format->dim * sizeof(float));
    return SW_OK;
}

static sw_status check(const sw_export *opened) {
    if (!opened)
        return sw_fail(SW_ERROR_ARGUMENT, "the export is NULL; start one with sw_export_open");
    return sw_table_check(opened->table);
}

sw_status sw_export_get_remaining(sw_export *opened, uint64_t *keys) {
    SW_TRY(check(opened));
    if (!keys)
        return sw_fail(SW_ERROR_ARGUMENT, "`keys` is NULL; pass where to put the number");
    sw_fair_lock_acquire(&opened->turn);
    *keys = opened->walk.owed;
    sw_fair_lock_release(&opened->turn);
    return SW_OK;
}

sw_status sw_export_next(sw_export *opened, size_t capacity, int64_t *keys, float *rows,
                         int32_t *statuses, size_t *count) {
    if (count)
        *count = 0;
    SW_TRY(check(opened));
    if (capacity == 0 || !keys || !count)
        return sw_fail(SW_ERROR_ARGUMENT, "`capacity` is 0, or `keys` or `count` is NULL; pass "
                                          "room for at least one key, and for their number");
    slice into = {.opened = opened};
    into.keys = keys;
    into.rows = rows;
    into.statuses = statuses;
    sw_status status = SW_OK;
    sw_float_mode mode = sw_float_mode_reset();
    sw_fair_lock_acquire(&opened->turn);
    opened->walk.keys_only = !rows;
    while (status == SW_OK && opened->walk.owed > 0 && into.count < capacity)
        status = sw_walk_step(&opened->walk, capacity - into.count, add_to_slice, &into);
    opened->delivered |= into.count > 0;
    sw_fair_lock_release(&opened->turn);
    sw_float_mode_restore(mode);
    *count = into.count;
    return into.count > 0 ? SW_OK : status;
}

/* Ending */

static bool close_entry(void *user, sw_entry entry) {
    const sw_export *opened = user;
    const sw_index *index = &opened->table->index;
    unsigned notes = sw_entry_notes(index, entry);
    if (!opened->finished && (notes & SW_NOTE_MODIFIED))
        sw_entry_set_marks(entry, sw_entry_marks(entry) & ~SW_MARK_EXPORTED);
    sw_entry_set_notes(index, entry, notes & ~(SW_NOTE_MODIFIED | SW_NOTE_OWED_TO_EXPORT));
    return sw_changes_settle(opened->table, entry);
}

static void end(sw_export *opened) {
    sw_table *table = opened->table;
    sw_changes *changes = &table->changes;
    bool stays_tracked =
        opened->finished || opened->was_tracked || (opened->delivered && !opened->no_reset);
    sw_table_begin_change(table);
    if (!stays_tracked)
        changes->tracked &= ~SW_MARK_EXPORTED;
    changes->dirty |= opened->was_dirty && !opened->finished;
    changes->loaded &= !opened->finished;
    changes->open_export = NULL;
    sw_table_unlock(table);

    sw_choice choice = {stays_tracked ? 0 : SW_MARK_EXPORTED,
                        SW_NOTE_MODIFIED | SW_NOTE_OWED_TO_EXPORT};
    sw_changes_pass(table, choice, true, close_entry, opened);
    sw_walk_end(&opened->walk);
    sw_table_lock(table);
    sw_capacity_settle(table);
    sw_table_end_change(table);
}

sw_status sw_export_finish(sw_export *opened) {
    SW_TRY(check(opened));
    sw_status status = SW_OK;
    sw_fair_lock_acquire(&opened->turn);
    if (opened->no_reset) {
        status = sw_fail(
            SW_ERROR_STATE,
            "the export was opened with SW_EXPORT_NO_RESET, so it cannot be finished; close it");
    } else if (opened->walk.owed > 0) {
        status = sw_fail(SW_ERROR_STATE,
                         "%s keys of the export are still to come; call sw_export_next until it "
                         "gives none, or close the export to reset nothing",
                         sw_count_text(opened->walk.owed).text);
    } else if (!opened->finished) {
        opened->finished = true;
        end(opened);
    }
    sw_fair_lock_release(&opened->turn);
    return status;
}

void sw_export_close(sw_export *opened) {
    if (!opened || sw_context_is_inherited(opened->table->context))
        return;
    if (!opened->finished)
        end(opened);
    sw_table_close(opened->table);
    sw_fair_lock_destroy(&opened->turn);
    sw_os_free(opened);
}

static bool forget_entry(void *table, sw_entry entry) {
    sw_entry_set_marks(entry, sw_entry_marks(entry) & ~SW_MARK_EXPORTED);
    return sw_changes_settle(table, entry);
}

sw_status sw_table_forget_exports(sw_table *table) {
    SW_TRY(sw_table_check(table));
    sw_changes *changes = &table->changes;
    sw_table_begin_change(table);
    sw_status status = sw_changes_check_no_export(table);
    if (status == SW_OK && (changes->tracked & SW_MARK_EXPORTED)) {
        changes->tracked &= ~SW_MARK_EXPORTED;
        changes->loaded = true;
        changes->dirty |= sw_table_rows(table) > 0;
        sw_index_filter(&table->index, forget_entry, table);
        sw_capacity_settle(table);
    }
    sw_table_end_change(table);
    return status;
}

sw_status sw_table_is_dirty(sw_table *table, bool *dirty) {
    SW_TRY(sw_table_check(table));
    if (!dirty)
        return sw_fail(SW_ERROR_ARGUMENT, "`dirty` is NULL; pass where to put it");
    sw_gate_enter(&table->gate);
    const sw_export *opened = table->changes.open_export;
    *dirty = table->changes.dirty || (opened && opened->was_dirty);
    sw_gate_leave(&table->gate);
    return SW_OK;
}
