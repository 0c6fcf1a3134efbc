#include "table/budget/capacity.h"

#include "table/budget/sharing.h"
#include "table/cache/balance.h"

static sw_demand demand_after(const sw_table *table, sw_growth growth) {
    sw_demand demand = sw_table_demand(&table->spec, table->index.count + growth.keys,
                                       sw_table_rows(table) + growth.rows);
    demand.struct_bytes += table->held_bytes;
    return demand;
}

static sw_needs needs_after(const sw_table *table, sw_growth growth, uint64_t homes) {
    sw_demand demand = demand_after(table, growth);
    return sw_needs_of(&demand, &table->context->layout, homes, table->log.directory.bytes);
}

static sw_needs total_after(const sw_table *table, sw_growth growth, uint64_t homes) {
    sw_needs total = table->store->needs;
    sw_needs needs = needs_after(table, growth, homes);
    sw_needs_replace(&total, &table->needs, &needs);
    return total;
}

static bool fits(const sw_table *table, sw_growth growth, uint64_t homes) {
    sw_needs total = total_after(table, growth, homes);
    return table->index.count + growth.keys <= SW_MOST_KEYS &&
           sw_needs_are_met(&total, &table->context->layout);
}

static bool index_has_room(const sw_index *index, sw_growth growth) {
    return index->homes > 0 && index->count + growth.keys <= sw_index_capacity(index->homes);
}

bool sw_capacity_has_room(const sw_table *table, sw_growth growth) {
    return index_has_room(&table->index, growth) && fits(table, growth, table->index.homes);
}

bool sw_capacity_has_disk(const sw_table *table, uint64_t rows) {
    sw_needs total = total_after(table, (sw_growth){0, rows}, table->index.homes);
    return sw_needs_fit_on_disk(&total, &table->context->layout);
}

/* Refusing */

typedef struct request {
    const sw_table_store *store;
    const sw_table *table; /* The one that is to grow, or NULL. */
    sw_growth growth;
    const sw_link *cursor;
} request;

static bool read_demand(void *user, size_t i, sw_demand *demand) {
    request *asked = user;
    const sw_table_store *store = asked->store;
    const sw_table *table = sw_table_store_next(store, i == 0 ? &store->tables : asked->cursor);
    if (!table)
        return false;
    asked->cursor = &table->link;
    *demand = demand_after(table, table == asked->table ? asked->growth : (sw_growth){0, 0});
    /* An index does not shrink with its keys, so it counts as at least those that it grew for. */
    demand->keys = sw_max(demand->keys, sw_index_capacity(table->index.homes) / 19 * 16);
    return true;
}

static bool would_fit(void *asked, const sw_budgets *budgets, sw_share tensors, bool on_disk) {
    sw_sought sought = on_disk ? SW_SOUGHT_DISK_FOR_ALL : SW_SOUGHT_HOST;
    return sw_budgets_suffice(budgets, tensors, sought, read_demand, asked);
}

bool sw_capacity_would_fit(void *store, const sw_budgets *budgets, sw_share tensors, bool on_disk) {
    return would_fit(&(request){.store = store}, budgets, tensors, on_disk);
}

static uint64_t seek(const sw_table *table, sw_growth growth, sw_sought sought) {
    sw_context *context = table->context;
    request asked = {table->store, table, growth, NULL};
    if (!context->tensor_store)
        return sw_seek_budget(context->budgets, sought, read_demand, &asked);
    return context->sharing.seek_budget(context->tensor_store, sought == SW_SOUGHT_DISK, would_fit,
                                        &asked);
}

static sw_status name_budget(const sw_table *table, sw_growth growth) {
    sw_demand demand = demand_after(table, growth);
    if (demand.keys > SW_MOST_KEYS)
        return sw_fail(SW_ERROR_BUDGET, "a table holds at most %s keys; spread them over more",
                       sw_count_text(SW_MOST_KEYS).text);

    sw_budgets budgets = table->context->budgets;
    uint64_t host_bytes = seek(table, growth, SW_SOUGHT_HOST);
    sw_text host = sw_size_text(host_bytes);
    uint64_t disk = seek(table, growth, SW_SOUGHT_DISK);
    const char *ratio = table->context->config->cpu_ratio < 1 ? ", divided by cpu_ratio" : "";
    const char *others = table->link.next == table->link.previous ? "" : " beside the other tables";
    if (table->context->tensor_counts.bytes > 0)
        others = *others ? " beside the other tables and the tensors" : " beside the tensors";
    if (host_bytes == 0 && disk > 0)
        return sw_fail(SW_ERROR_BUDGET,
                       "disk budget of %s cannot hold a table of %s rows%s; set offload_disk_size "
                       "to at least %s",
                       sw_size_text(budgets.disk).text, sw_count_text(demand.rows).text, others,
                       sw_size_text(disk).text);
    if (table->index.homes == 0)
        return sw_fail(SW_ERROR_BUDGET,
                       "host budget of %s has no room for another table; set offload_cpu_size to "
                       "at least %s%s",
                       sw_size_text(budgets.host).text, host.text, ratio);
    if (disk == 0)
        return sw_fail(SW_ERROR_BUDGET,
                       "host budget of %s cannot index %s keys%s; set offload_cpu_size to at "
                       "least %s%s",
                       sw_size_text(budgets.host).text, sw_count_text(demand.keys).text, others,
                       host.text, ratio);
    return sw_fail(SW_ERROR_BUDGET,
                   "host budget of %s and disk budget of %s cannot hold %s rows%s; set "
                   "offload_disk_size to at least %s, or offload_cpu_size to at least %s%s",
                   sw_size_text(budgets.host).text, sw_size_text(budgets.disk).text,
                   sw_count_text(demand.rows).text, others, sw_size_text(disk).text, host.text,
                   ratio);
}

static sw_status refuse(const sw_table *table, sw_growth growth) {
    sw_status status = name_budget(table, growth);
    if (table->changes.tombstones == 0 || !(table->changes.tracked & SW_MARK_EXPORTED))
        return status;
    return sw_fail_errno(
        status, sw_last_errno(),
        "%s; or finish an export, for which %s erased keys are kept, or forget the exports",
        sw_last_error(), sw_count_text(table->changes.tombstones).text);
}

static sw_status reclaim_or_refuse(const sw_table *table, sw_growth growth) {
    sw_status status = sw_sharing_reclaim(table->store, true);
    return status == SW_ERROR_BUDGET ? refuse(table, growth) : status;
}

/* The growth may be negative, which unsigned sums get right. */
sw_status sw_capacity_check_refill(const sw_table *table, uint64_t keys, uint64_t rows,
                                   bool keeps_index) {
    sw_growth growth = {keys - table->index.count, rows - sw_table_rows(table)};
    uint64_t homes = sw_max(sw_index_least_homes(sw_min(keys, SW_MOST_KEYS)),
                            keeps_index ? table->index.homes : 0);
    while (!fits(table, growth, homes))
        SW_TRY(reclaim_or_refuse(table, growth));
    return SW_OK;
}

/* Growing */

/* The usual step; half of it once spare buckets would take the place of cached rows; and less still
 * where the budget is nearly spent. */
static uint64_t choose_homes(const sw_table *table, sw_growth growth) {
    const sw_index *index = &table->index;
    if (index_has_room(index, growth))
        return index->homes;
    uint64_t least = sw_index_least_homes(index->count + growth.keys);
    uint64_t homes = sw_index_next_homes(index->homes);
    if (table->spilled)
        homes -= (homes - index->homes) / 2;
    homes = sw_max(homes, least);
    while (homes > least && !fits(table, growth, homes))
        homes = least + (homes - least) / 2;
    return homes;
}

static sw_status grow(sw_table *table, sw_growth growth, uint64_t homes) {
    sw_context *context = table->context;
    sw_needs total = total_after(table, growth, homes);
    SW_TRY(sw_balance_limit_pool(table->store, sw_needs_pool_blocks(&total, &context->layout)));
    if (context->layout.extents > 0)
        SW_TRY(sw_region_grow(&table->log.directory, &context->host,
                              sw_log_directory_bytes(sw_table_rows(table) + growth.rows,
                                                     table->log.segment_records)));
    if (homes > table->index.homes)
        SW_TRY(sw_index_grow(&table->index, &context->host, homes));
    return sw_index_make_way(&table->index, growth.keys);
}

sw_status sw_capacity_reserve(sw_table *table, sw_growth growth) {
    uint64_t homes = choose_homes(table, growth);
    while (!fits(table, growth, homes)) {
        SW_TRY(reclaim_or_refuse(table, growth));
        homes = choose_homes(table, growth);
    }
    sw_status status = grow(table, growth, homes);
    sw_capacity_settle(table);
    return status;
}

/* Only sw_capacity_reserve lowers the limit, so this evicts nothing. */
static void raise_pool_limit(sw_table_store *store) {
    uint64_t blocks = sw_needs_pool_blocks(&store->needs, &store->context->layout);
    if (blocks > store->context->pool.limit)
        (void)sw_balance_limit_pool(store, blocks);
}

void sw_capacity_settle(sw_table *table) {
    sw_needs needs = needs_after(table, (sw_growth){0, 0}, table->index.homes);
    sw_needs_replace(&table->store->needs, &table->needs, &needs);
    table->needs = needs;
    raise_pool_limit(table->store);
}

void sw_capacity_recount(sw_table_store *store) {
    store->needs = (sw_needs){.tensors = store->context->sharing.tensors};
    store->context->sharing.has_slack = true;
    SW_EACH_TABLE(table, store) {
        sw_needs_replace(&store->needs, NULL, &table->needs);
    }
    raise_pool_limit(store);
}
