/* What a table needs, before it is made. */
#include "base/sized.h"
#include "table/store.h"

enum {
    MANY_THREADS = 1024
};

#define AMPLE_DISK (UINT64_C(1) << 55)

static bool read_demand(void *user, size_t i, sw_demand *demand) {
    *demand = *(const sw_demand *)user;
    return i == 0;
}

sw_status sw_table_estimate(const sw_table_options *options, uint64_t keys, sw_estimate *estimate) {
    sw_spec spec;
    SW_TRY(sw_spec_read(options, &spec));
    if (keys > SW_MOST_KEYS)
        return sw_fail(SW_ERROR_ARGUMENT, "a table holds at most %s rows; spread %s keys over more",
                       sw_count_text(SW_MOST_KEYS).text, sw_count_text(keys).text);

    sw_demand demand = sw_table_demand(&spec, keys, keys);
    sw_budgets budgets = {.host = SW_LEAST_HOST_BUDGET,
                          .disk = AMPLE_DISK,
                          .queue_depth = SW_DEFAULT_QUEUE_DEPTH,
                          .threads = MANY_THREADS};
    sw_estimate result = {
        .least_host_bytes = sw_seek_budget(budgets, SW_SOUGHT_HOST, read_demand, &demand),
        .memory_only_bytes = sw_seek_budget(budgets, SW_SOUGHT_HOST_ALONE, read_demand, &demand),
        .total_bytes = keys * demand.row_bytes + sw_index_cost(sw_most_homes(keys), demand.stamped),
    };
    if (result.least_host_bytes == 0)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "a row of %s does not fit a block of the default host_mem_block_size, which "
                       "an estimate assumes; estimate narrower rows",
                       sw_size_text(demand.row_bytes).text);
    budgets.host = result.least_host_bytes;
    budgets.disk = 0;
    result.least_disk_bytes = sw_seek_budget(budgets, SW_SOUGHT_DISK, read_demand, &demand);
    return sw_sized_write(estimate, &result, sizeof result, "sw_estimate");
}
