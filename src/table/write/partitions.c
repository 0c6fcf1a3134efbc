#include "table/write/partitions.h"

enum {
    LEAST_PARTITION_KEYS = 2048,
    AHEAD = 16,
};

void sw_write_job_init(sw_write_job *job, sw_table *table, const sw_batch *batch, sw_values values,
                       bool is_put) {
    job->partition_count = 0;
    job->table = table;
    job->batch = batch;
    job->values = values;
    job->row_numbers = NULL;
    job->is_put = is_put;
    job->lone = false;
}

sw_status sw_partitions_start(sw_write_job *job, size_t most_occurrences) {
    const sw_context *context = job->table->context;
    size_t count = job->batch->count;
    size_t scratch_bytes = context->layout.scratch_bytes;
    size_t most = sw_min(sw_min(count, most_occurrences), sw_groups_capacity(scratch_bytes)) /
                  LEAST_PARTITION_KEYS;
    size_t partitions =
        sw_clamp(most, 1, sw_min(context->layout.threads, SW_MOST_WRITE_PARTITIONS));
    size_t capacity = sw_clamp(sw_min(count, 2 * count / partitions), 1,
                               sw_groups_capacity(scratch_bytes / partitions));
    capacity = sw_min(capacity, most_occurrences / partitions);
    size_t bytes = sw_groups_bytes(capacity);
    char *scratch;
    SW_TRY(sw_table_store_scratch(job->table->store, partitions * bytes, &scratch));
    for (size_t i = 0; i < partitions; i++) {
        job->partitions[i] = (sw_write_partition){0};
        sw_groups_init(&job->partitions[i].groups, job->batch, job->table->index.salt, i,
                       partitions, scratch + i * bytes, capacity);
    }
    job->partition_count = partitions;
    return SW_OK;
}

static bool is_reached(sw_writes writes, sw_location location) {
    return writes == SW_WRITES_CACHE ? sw_kind_of(location) == SW_CACHED
                                     : sw_is_on_device(location);
}

void sw_partitions_locate(const sw_table *table, const int64_t *keys, size_t count,
                          sw_writes writes, sw_location *locations) {
    sw_search search;
    sw_index_search(&table->index, keys, count, &search, locations);
    for (size_t i = 0; table->changes.tracked && i < count; i++)
        if (is_reached(writes, locations[i]))
            sw_entry_clear_marks_beside_others(sw_search_entry(&search, i));
    for (size_t i = 0; table->index.stamped && i < count; i++) {
        if (i + AHEAD < count)
            __builtin_prefetch(sw_index_stamp(&table->index, sw_search_entry(&search, i + AHEAD)));
        if (is_reached(writes, locations[i]))
            sw_table_stamp(table, sw_search_entry(&search, i));
    }
}

static bool is_waiting(const sw_write_partition *own, int64_t group) {
    size_t low = own->done;
    size_t high = own->waiting;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (own->groups.spare[middle] < group)
            low = middle + 1;
        else
            high = middle;
    }
    return low < own->waiting && own->groups.spare[low] == group;
}

bool sw_partitions_have_applied(const sw_write_job *job, int64_t key) {
    for (size_t i = 0; i < job->partition_count; i++) {
        int64_t group = sw_groups_find(&job->partitions[i].groups, key);
        if (group >= 0)
            return !job->partitions[i].held_back && !is_waiting(&job->partitions[i], group);
        if (group != SW_GROUP_ELSEWHERE)
            return group == SW_GROUP_EARLIER;
    }
    return false;
}
