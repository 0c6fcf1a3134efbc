#include "delivery.h"

enum {
    SLICE = 1000
};

static delivery open_with(known t, export_kind kind, unsigned flags, size_t numbers) {
    delivery d = {.t = t, .numbers = numbers};
    OK(sw_export_open(t.table, flags | (kind == INCREMENT ? SW_EXPORT_INCREMENTAL : 0), &d.opened));
    d.statuses = NEW(int32_t, numbers);
    d.versions = NEW(int, numbers);
    for (size_t number = 0; number < numbers; number++)
        d.statuses[number] = NOT_GIVEN;
    return d;
}

delivery open_delivery(known t, export_kind kind, size_t numbers) {
    return open_with(t, kind, 0, numbers);
}

uint64_t remaining_in(sw_export *opened) {
    uint64_t keys = UINT64_MAX;
    OK(sw_export_get_remaining(opened, &keys));
    return keys;
}

static void note_key(delivery *d, int64_t key, const float *row, int32_t status) {
    size_t number = number_of(key);
    if (number >= d->numbers)
        fail_msg("the export gave key %lld, which the table should not have", (long long)key);
    if (d->statuses[number] != NOT_GIVEN)
        fail_msg("the export gave row %zu twice", number);
    assert_in_range(status, SW_ROW_UNCHANGED, SW_ROW_ERASED);
    if (status == SW_ROW_ERASED)
        expect_filled(row, d->t.dim, 0);
    d->statuses[number] = status;
    d->versions[number] = version_of(key, row, d->t.dim);
    d->given++;
}

sw_status try_slice(delivery *d, size_t capacity) {
    int64_t *keys = NEW(int64_t, capacity);
    int32_t *statuses = NEW(int32_t, capacity);
    float *rows = new_rows(capacity, d->t.dim);
    fill(rows, capacity * d->t.dim, 12345); /* So that a row left unwritten shows. */
    size_t count = SIZE_MAX;
    sw_status status = sw_export_next(d->opened, capacity, keys, rows, statuses, &count);
    if (status == SW_OK)
        AT_MOST(count, capacity);
    for (size_t i = 0; status == SW_OK && i < count; i++)
        note_key(d, keys[i], rows + i * d->t.dim, statuses[i]);
    free(rows);
    free(statuses);
    free(keys);
    return status;
}

size_t take_slice(delivery *d, size_t capacity) {
    size_t before = d->given;
    OK(try_slice(d, capacity));
    return d->given - before;
}

void take_rest(delivery *d) {
    for (uint64_t left = remaining_in(d->opened); take_slice(d, SLICE) > 0;) {
        assert_true(remaining_in(d->opened) < left);
        left = remaining_in(d->opened);
    }
    assert_int_equal(remaining_in(d->opened), 0);
}

sw_status take_until_failure(delivery *d, size_t capacity) {
    for (;;) {
        size_t before = d->given;
        sw_status status = try_slice(d, capacity);
        if (status != SW_OK)
            return status;
        AT_LEAST(d->given, before + 1);
    }
}

void expect_given(const delivery *d, stretch wanted) {
    for (size_t n = wanted.first; n < wanted.first + wanted.count; n++) {
        if (d->statuses[n] != wanted.status)
            fail_msg("row %zu came with status %d, not %d", n, d->statuses[n], wanted.status);
        if (d->versions[n] != wanted.version)
            fail_msg("row %zu came at version %d, not %d", n, d->versions[n], wanted.version);
    }
}

void abandon_delivery(delivery *d) {
    sw_export_close(d->opened);
    free(d->statuses);
    free(d->versions);
}

void finish_delivery(delivery *d) {
    OK(sw_export_finish(d->opened));
    abandon_delivery(d);
}

void check_export(known t, export_kind kind, bool finish, const stretch *wanted, size_t count) {
    size_t numbers = 0;
    size_t keys = 0;
    for (size_t i = 0; i < count; i++) {
        if (numbers < wanted[i].first + wanted[i].count)
            numbers = wanted[i].first + wanted[i].count;
        keys += wanted[i].count;
    }
    delivery d = open_with(t, kind, finish ? 0 : SW_EXPORT_NO_RESET, numbers);
    assert_int_equal(remaining_in(d.opened), keys);
    take_rest(&d);
    for (size_t i = 0; i < count; i++)
        expect_given(&d, wanted[i]);
    assert_int_equal(d.given, keys);
    if (finish)
        OK(sw_export_finish(d.opened));
    abandon_delivery(&d);
}

void reset_statuses(sw_table *table) {
    sw_export *opened = NULL;
    OK(sw_export_open(table, false, &opened));
    int64_t keys[SLICE];
    for (size_t count = 1; count > 0;)
        OK(sw_export_next(opened, SLICE, keys, NULL, NULL, &count));
    OK(sw_export_finish(opened));
    sw_export_close(opened);
}

bool is_dirty(sw_table *table) {
    bool dirty = false;
    OK(sw_table_is_dirty(table, &dirty));
    return dirty;
}
