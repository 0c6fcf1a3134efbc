#include "table/write/candidates.h"

#include <string.h>

#include "table/budget/capacity.h"
#include "table/walk/changes.h"
#include "table/write/groups.h"

enum {
    MOST_SEARCHES = 64,
    LEAST_SEARCH_KEYS = 4 * SW_CHUNK,
};

/* The occurrences of keys without a row; or, if they are too many to list, the whole batch. */
typedef struct candidates {
    sw_batch batch;
    size_t list_bytes; /* Of the scratch memory. */
    sw_growth most;    /* If no key were repeated, and all were admitted. */
} candidates;

/* One thread's part of finding them. Past `room`, the list's next place is written over. */
typedef struct search {
    const sw_index *index;
    const int64_t *keys;
    size_t count;
    int64_t *list;
    size_t room;
    sw_growth most;
} search;

static void run_search(void *searches, size_t number) {
    search own = ((search *)searches)[number];
    for (size_t first = 0; first < own.count; first += SW_CHUNK) {
        sw_location locations[SW_CHUNK];
        size_t chunk = sw_min(own.count - first, SW_CHUNK);
        sw_index_locate(own.index, own.keys + first, chunk, locations);
        for (size_t i = 0; i < chunk; i++) {
            own.list[sw_min(own.most.rows, own.room)] = own.keys[first + i];
            own.most.rows += !sw_has_row(locations[i]);
            own.most.keys += locations[i] == SW_ABSENT;
        }
    }
    ((search *)searches)[number].most = own.most;
}

/* Threads share the work if the list could hold every key, each with its own stretch of it. */
static sw_status find_candidates(sw_table *table, const int64_t *keys, size_t count,
                                 candidates *found) {
    size_t room = sw_min(count, table->context->layout.scratch_bytes / 4 / sizeof *keys);
    *found = (candidates){.list_bytes = (room + 1) * sizeof *keys};
    char *scratch;
    SW_TRY(sw_table_store_scratch(table->store, found->list_bytes, &scratch));
    int64_t *list = (int64_t *)scratch;

    search searches[MOST_SEARCHES];
    size_t parts = room < count ? 1 : sw_clamp(count / LEAST_SEARCH_KEYS, 1, MOST_SEARCHES);
    for (size_t i = 0; i < parts; i++) {
        size_t first = count * i / parts;
        searches[i] = (search){&table->index, keys + first, count * (i + 1) / parts - first,
                               list + first,  room,         {0, 0}};
    }
    sw_workers_run(table->context->workers, parts, run_search, searches);
    sw_growth *most = &found->most;
    for (size_t i = 0; i < parts; i++) {
        if (i > 0)
            memmove(list + most->rows, searches[i].list, searches[i].most.rows * sizeof *list);
        most->rows += searches[i].most.rows;
        most->keys += searches[i].most.keys;
    }
    found->batch.keys = most->rows <= room ? list : keys;
    found->batch.count = most->rows <= room ? most->rows : count;
    return SW_OK;
}

static sw_status count_exactly(sw_table *table, const candidates *found, uint64_t permit,
                               sw_growth *growth) {
    size_t room = table->context->layout.scratch_bytes - found->list_bytes;
    size_t capacity = sw_min(found->batch.count, sw_groups_capacity(room));
    char *scratch;
    SW_TRY(sw_table_store_scratch(table->store, found->list_bytes + sw_groups_bytes(capacity),
                                  &scratch));
    sw_groups groups;
    sw_groups_init(&groups, &found->batch, table->index.salt, 0, 1, scratch + found->list_bytes,
                   capacity);

    *growth = (sw_growth){0, 0};
    while (sw_groups_next(&groups)) {
        for (size_t first = 0; first < groups.count; first += SW_CHUNK) {
            sw_location locations[SW_CHUNK];
            size_t chunk = sw_min(groups.count - first, SW_CHUNK);
            sw_index_locate(&table->index, groups.keys + first, chunk, locations);
            const uint32_t *starts = groups.starts + first;
            for (size_t i = 0; i < chunk; i++) {
                uint64_t seen = sw_payload_of(locations[i]) + (starts[i + 1] - starts[i]);
                growth->keys += locations[i] == SW_ABSENT;
                growth->rows += !sw_has_row(locations[i]) && seen >= permit;
            }
        }
    }
    return SW_OK;
}

/* Repeats are counted out only where the answer matters: before growing the index or refusing. */
static sw_status reserve(sw_table *table, const int64_t *keys, size_t count, uint64_t permit,
                         candidates *found) {
    sw_status status;
    do {
        SW_TRY(find_candidates(table, keys, count, found));
        if (found->most.rows == 0)
            return SW_OK;
        sw_growth growth = found->most;
        if (!sw_capacity_has_room(table, growth))
            SW_TRY(count_exactly(table, found, permit, &growth));
        status = sw_capacity_reserve(table, growth);
    } while (status == SW_ERROR_BUDGET && sw_changes_shed_erasures(table, 0));
    return status;
}

/* Where there is room for every key to be new, a search pays only if threads share it. */
sw_status sw_candidates_reserve(sw_table *table, uint64_t permit, sw_batch *batch, bool narrow) {
    sw_growth all_new = {batch->count, batch->count};
    bool shared = table->context->layout.threads > 1 && batch->count / LEAST_SEARCH_KEYS > 1;
    if (!(narrow && shared) && sw_capacity_has_room(table, all_new))
        return sw_capacity_reserve(table, all_new);
    candidates found;
    SW_TRY(reserve(table, batch->keys, batch->count, permit, &found));
    *batch = found.batch;
    return SW_OK;
}
