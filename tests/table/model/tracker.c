#include "tracker.h"

#include "table/support/delivery.h"

typedef struct moment {
    key_state keys[KEY_IDS];
} moment;

typedef struct named_id {
    int64_t key;
    size_t id;
} named_id;

struct tracker {
    const model *m;
    size_t dim;
    named_id ids[KEY_IDS]; /* Sorted by key. */

    bool has_exported;
    moment exported; /* When the last finished export was opened. */
    bool has_saved;
    moment saved;

    bool is_open;
    bool incremental;
    moment opened;
    float *rows_when_opened;
    bool given[KEY_IDS];
};

static int compare_keys(const void *a, const void *b) {
    int64_t left = ((const named_id *)a)->key;
    int64_t right = ((const named_id *)b)->key;
    return (left > right) - (left < right);
}

tracker *tracker_create(const shape *of, const model *m) {
    tracker *t = NEW(tracker, 1);
    t->m = m;
    t->dim = of->dim;
    t->rows_when_opened = new_rows(KEY_IDS, t->dim);
    for (size_t id = 0; id < KEY_IDS; id++)
        t->ids[id] = (named_id){key_of(of, id), id};
    qsort(t->ids, KEY_IDS, sizeof *t->ids, compare_keys);
    return t;
}

void tracker_close(tracker *t) {
    if (t)
        free(t->rows_when_opened);
    free(t);
}

static void capture(const tracker *t, moment *now) {
    for (size_t id = 0; id < KEY_IDS; id++)
        now->keys[id] = model_key(t->m, id);
}

static bool changed_since(const tracker *t, const moment *then, size_t id) {
    return model_key(t->m, id).changes != then->keys[id].changes;
}

static int32_t status_of(const tracker *t, size_t id, key_state key) {
    if (key.changes == t->exported.keys[id].changes)
        return SW_ROW_UNCHANGED;
    return key.has_row ? SW_ROW_MODIFIED : SW_ROW_ERASED;
}

static bool was_due_when_opened(const tracker *t, size_t id) {
    key_state then = t->opened.keys[id];
    if (t->incremental && t->has_exported)
        return status_of(t, id, then) != SW_ROW_UNCHANGED;
    return then.has_row;
}

/* A full export is let off a row that has been changed meanwhile, as that may have been an erasure
 * with a put after it. */
static bool is_owed(const tracker *t, size_t id) {
    return !t->given[id] && was_due_when_opened(t, id) &&
           (t->incremental || !changed_since(t, &t->opened, id));
}

static bool may_come(const tracker *t, size_t id) {
    return !t->given[id] && (was_due_when_opened(t, id) || changed_since(t, &t->opened, id));
}

static size_t count_ids(const tracker *t, bool (*holds)(const tracker *, size_t)) {
    size_t count = 0;
    for (size_t id = 0; id < KEY_IDS; id++)
        count += holds(t, id);
    return count;
}

size_t tracker_owed(const tracker *t) {
    return count_ids(t, is_owed);
}

bool tracker_has_finished_one(const tracker *t) {
    return t->has_exported;
}

void tracker_open(tracker *t, bool incremental) {
    t->is_open = true;
    t->incremental = incremental;
    capture(t, &t->opened);
    memset(t->given, false, sizeof t->given);
    for (size_t id = 0; id < KEY_IDS; id++)
        model_row(t->m, id, t->rows_when_opened + id * t->dim);
}

static bool shows(const tracker *t, size_t id, key_state key, const float *wanted, const float *row,
                  const int32_t *status) {
    int32_t wanted_status = status_of(t, id, key);
    if (t->incremental ? wanted_status == SW_ROW_UNCHANGED : !key.has_row)
        return false;
    return (!status || *status == wanted_status) &&
           (!row || memcmp((const char *)row, (const char *)wanted, t->dim * sizeof *row) == 0);
}

static void check_key(tracker *t, int64_t key, const float *row, const int32_t *status) {
    const named_id *found =
        bsearch(&(named_id){key, 0}, t->ids, KEY_IDS, sizeof *t->ids, compare_keys);
    if (!found || !may_come(t, found->id)) {
        fail_msg("key %lld came twice, or was not due", (long long)key);
        return;
    }
    size_t id = found->id;
    t->given[id] = true;
    float *row_now = NEW(float, t->dim);
    model_row(t->m, id, row_now);
    bool right = shows(t, id, model_key(t->m, id), row_now, row, status) ||
                 shows(t, id, t->opened.keys[id], t->rows_when_opened + id * t->dim, row, status);
    free(row_now);
    if (!right)
        fail_msg("key %lld came with status %d, or a row, that it has neither now nor had when the "
                 "export began",
                 (long long)key, status ? *status : NOT_GIVEN);
}

void tracker_check_slice(tracker *t, size_t capacity, size_t count, const int64_t *keys,
                         const float *rows, const int32_t *statuses) {
    AT_MOST(count, capacity);
    for (size_t i = 0; i < count; i++)
        check_key(t, keys[i], rows ? rows + i * t->dim : NULL, statuses ? statuses + i : NULL);
    if (count < capacity)
        assert_int_equal(tracker_owed(t), 0);
}

void tracker_finish(tracker *t) {
    assert_int_equal(tracker_owed(t), 0);
    t->exported = t->opened;
    t->has_exported = true;
    t->is_open = false;
}

void tracker_abandon(tracker *t) {
    t->is_open = false;
}

void tracker_save(tracker *t) {
    capture(t, &t->saved);
    t->has_saved = true;
}

static bool is_unexported(const tracker *t, size_t id) {
    return changed_since(t, &t->exported, id);
}

/* A key that is being counted again has its place in the index for that. */
static bool is_gone(const tracker *t, size_t id) {
    return !model_key(t->m, id).has_row && !model_key(t->m, id).counted;
}

static bool must_be_kept(const tracker *t, size_t id) {
    if (!is_gone(t, id))
        return false;
    return t->has_exported ? is_unexported(t, id) : t->is_open && changed_since(t, &t->opened, id);
}

/* A save may write everything instead. */
static bool may_be_kept(const tracker *t, size_t id) {
    bool unsaved = t->has_saved && model_key(t->m, id).losses != t->saved.keys[id].losses;
    return must_be_kept(t, id) || (unsaved && is_gone(t, id));
}

void tracker_check_counts(const tracker *t, sw_table *table, sw_export *opened) {
    assert_int_equal(is_dirty(table), count_ids(t, is_unexported) > 0);
    assert_in_range(table_stats(table).erased_keys, count_ids(t, must_be_kept),
                    count_ids(t, may_be_kept));
    if (opened)
        assert_in_range(remaining_in(opened), tracker_owed(t), count_ids(t, may_come));
}
