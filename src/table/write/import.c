#include "table/write/import.h"

#include <inttypes.h>
#include <string.h>

#include <stepwell/export.h>

#include "base/float_mode.h"
#include "table/budget/capacity.h"
#include "table/walk/changes.h"
#include "table/write/erase.h"
#include "table/write/groups.h"
#include "table/write/write.h"

enum {
    AHEAD = 16,
    LIST_KEYS = 2048,
    FILTER_BITS = 1 << 16,
};

typedef struct import {
    sw_batch batch;
    const float *rows;
    const int32_t *statuses;
    size_t erased;
    bool packed; /* Erased keys have no row. */
} import;

static bool is_erased(const import *given, size_t position) {
    return given->erased > 0 && (!given->statuses || given->statuses[position] == SW_ROW_ERASED);
}

/* The budgets */

/* Of distinct keys. Erasures are applied first, so the room that they free can be used. */
typedef struct tally {
    sw_growth gained;
    sw_growth freed;
    uint64_t stored;
} tally;

static void count_group(const import *given, const sw_groups *groups, size_t group,
                        sw_location location, tally *counted) {
    bool stored = groups->oversized;
    for (size_t term = groups->starts[group];
         !groups->oversized && term < groups->starts[group + 1]; term++)
        stored |= !is_erased(given, groups->sources[term]);
    sw_growth *change = stored ? &counted->gained : &counted->freed;
    change->keys += stored == (location == SW_ABSENT);
    change->rows += stored != sw_has_row(location);
    counted->stored += stored;
}

static sw_status count_exactly(sw_table *table, const import *given, tally *counted) {
    size_t capacity =
        sw_clamp(given->batch.count, 1, sw_groups_capacity(table->context->layout.scratch_bytes));
    char *scratch;
    SW_TRY(sw_table_store_scratch(table->store, sw_groups_bytes(capacity), &scratch));
    sw_groups groups;
    sw_groups_init(&groups, &given->batch, table->index.salt, 0, 1, scratch, capacity);
    *counted = (tally){0};
    while (sw_groups_next(&groups)) {
        for (size_t i = 0; i < groups.count; i++) {
            if (i + AHEAD < groups.count)
                sw_index_prefetch(&table->index, groups.keys[i + AHEAD]);
            sw_entry entry = sw_index_find(&table->index, groups.keys[i]);
            count_group(given, &groups, i, sw_entry_location(entry), counted);
        }
    }
    return SW_OK;
}

static sw_status try_to_reserve(sw_table *table, const import *given) {
    size_t stored = given->batch.count - given->erased;
    tally counted = {.gained = {stored, stored}};
    if (stored > 0 && !sw_capacity_has_room(table, counted.gained))
        SW_TRY(count_exactly(table, given, &counted));
    if (counted.gained.rows == 0)
        return SW_OK;
    uint64_t freed_keys = table->changes.tracked ? 0 : counted.freed.keys;
    return sw_capacity_reserve(table,
                               (sw_growth){sw_excess(counted.gained.keys, freed_keys),
                                           sw_excess(counted.gained.rows, counted.freed.rows)});
}

static sw_status reserve(sw_table *table, const import *given) {
    sw_status status = try_to_reserve(table, given);
    if (status == SW_ERROR_BUDGET && sw_changes_shed_erasures(table, given->erased))
        status = try_to_reserve(table, given);
    return status;
}

/* An exported table keeps its keys, as tombstones. */
static sw_status check_replacement(sw_table *table, const import *given) {
    tally counted;
    SW_TRY(count_exactly(table, given, &counted));
    bool keeps_keys = table->changes.tracked & SW_MARK_EXPORTED;
    uint64_t keys = keeps_keys ? table->index.count + counted.gained.keys : counted.stored;
    return sw_capacity_check_refill(table, keys, counted.stored, keeps_keys);
}

/* Applying */

/* Keys that wait to be stored together. The filter has a bit set for each. */
typedef struct list {
    size_t count;
    int64_t keys[LIST_KEYS];
    uint32_t row_numbers[LIST_KEYS];
    uint8_t filter[FILTER_BITS / 8];
} list;

static sw_status store_list(sw_table *table, const import *given, list *waiting) {
    size_t count = waiting->count;
    waiting->count = 0;
    memset(waiting->filter, 0, sizeof waiting->filter);
    return sw_write_imported(table, waiting->keys, count, given->rows, waiting->row_numbers);
}

/* An erasure is repeated in its place, in case its key is stored before. Stores are held back past
 * those of other keys, since they are quick only in batches. */
static sw_status apply_mixed(sw_table *table, const import *given) {
    const int64_t *keys = given->batch.keys;
    for (size_t i = 0; i < given->batch.count; i++)
        if (is_erased(given, i))
            sw_erase_key(table, keys[i]);
    sw_capacity_settle(table);

    list waiting = {0};
    uint32_t stored = 0;
    for (size_t i = 0; i < given->batch.count; i++) {
        uint64_t bit = sw_scale_hash(sw_mix((uint64_t)keys[i]), FILTER_BITS);
        if (!is_erased(given, i)) {
            waiting.filter[bit / 8] |= 1U << bit % 8;
            waiting.keys[waiting.count] = keys[i];
            waiting.row_numbers[waiting.count++] = given->packed ? stored++ : (uint32_t)i;
            if (waiting.count == LIST_KEYS)
                SW_TRY(store_list(table, given, &waiting));
        } else if (!given->packed) {
            if (waiting.filter[bit / 8] >> bit % 8 & 1)
                SW_TRY(store_list(table, given, &waiting));
            sw_erase_key(table, keys[i]);
        }
    }
    return store_list(table, given, &waiting);
}

static sw_status apply(sw_table *table, const import *given, bool replace) {
    if (replace) {
        SW_TRY(check_replacement(table, given));
        sw_erase_all(table);
    }
    SW_TRY(reserve(table, given));
    if (given->erased > 0) {
        sw_status status = apply_mixed(table, given);
        sw_failure failure = sw_failure_save();
        sw_erase_reclaim(table);
        sw_failure_restore(&failure);
        return status;
    }
    sw_status status =
        sw_write_imported(table, given->batch.keys, given->batch.count, given->rows, NULL);
    sw_capacity_settle(table);
    return status;
}

static sw_status apply_in_turn(sw_table *table, const import *given, bool replace) {
    sw_float_mode mode = sw_float_mode_reset();
    sw_table_lock(table);
    sw_status status = apply(table, given, replace);
    sw_table_unlock(table);
    sw_float_mode_restore(mode);
    return status;
}

sw_status sw_import_in_turn(sw_table *table, const int64_t *keys, size_t count, const float *rows) {
import given = {{.keys = keys, .count = count }, rows, NULL, rows ? 0 :count, !rows };
    SW_TRY(sw_batch_check(table, &given.batch));
    return apply_in_turn(table, &given, false);
}

static sw_status read_statuses(import *given, size_t row_count) {
    size_t count = given->batch.count;
    for (size_t i = 0; given->statuses && i < count; i++) {
        if (given->statuses[i] < SW_ROW_UNCHANGED || given->statuses[i] > SW_ROW_ERASED)
            return sw_fail(SW_ERROR_ARGUMENT,
                           "statuses[%zu] is %" PRId32 "; use 0 (unchanged), 1 (modified) or 2 "
                           "(erased)",
                           i, given->statuses[i]);
        given->erased += given->statuses[i] == SW_ROW_ERASED;
    }
    given->packed = row_count != count;
    if (given->packed && row_count != count - given->erased)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "there are %zu rows for %zu keys, of which %zu are erased; pass a row for "
                       "each key, or for each that is not erased",
                       row_count, count, given->erased);
    if (!given->rows && row_count > 0)
        return sw_fail(SW_ERROR_ARGUMENT, "`rows` is NULL; pass an array of %zu rows", row_count);
    return SW_OK;
}

sw_status sw_table_import(sw_table *table, const int64_t *keys, size_t count, const float *rows,
                          size_t row_count, const int32_t *statuses, bool replace) {
import given = {{.keys = keys, .count = count }, rows, statuses, 0, false };
    SW_TRY(sw_batch_check(table, &given.batch));
    SW_TRY(read_statuses(&given, row_count));
    sw_fair_lock_acquire(&table->turn);
    sw_status status = apply_in_turn(table, &given, replace);
    sw_fair_lock_release(&table->turn);
    return status;
}
