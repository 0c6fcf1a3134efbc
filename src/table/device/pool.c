#include "table/device/pool.h"

#include "table/device/channel.h"
#include "table/device/quota.h"

enum {
    FIRST_POOL_BYTES = 65536,
    GROWTH = 4,
    /* One such part of the pools' memory is kept for tables that have no pool yet. */
    HEADROOM_PARTS = 16,
    SPARE_ROWS = 64,
};

/* A slot also takes host memory, for its tags. It costs whichever runs out first. */
static uint64_t slot_cost(const sw_table *table) {
    const sw_context *context = table->context;
    return sw_max(table->device.pool.pitch,
                  sw_divide_up(context->device_memory.budget, context->layout.device_tag_bytes) *
                      SW_SLOT_TAG_BYTES);
}

static uint64_t pool_cost(const sw_table *table) {
    return table->device.pool.capacity * slot_cost(table);
}

/* Fair sizes */

/* Traffic counts for half once as much has been evicted as the pools hold. */
static void age_traffic(sw_table_store *store, uint64_t allowance) {
    if (store->device.evicted_bytes < allowance)
        return;
    store->device.evicted_bytes = 0;
    store->device.held_peak -= store->device.held_peak / 16;
    SW_EACH_TABLE(table, store) {
        table->device.traffic /= 2;
    }
}

static double useful_cost(const sw_table *table) {
    const sw_device_cache *cache = &table->device;
    uint64_t rows = sw_max(sw_table_rows(table), cache->cleared_rows);
    uint64_t working_rows = sw_max(cache->slots.working_rows, cache->call_rows);
    uint64_t slots = rows + rows / 2 + 2 * working_rows + SPARE_ROWS;
    return (double)(slots * slot_cost(table));
}

/* The cost that each byte of traffic earns. What a table cannot use goes to the others. */
static double find_rate(const sw_table_store *store, uint64_t allowance) {
    for (double rate = 0;;) {
        double left = (double)allowance;
        double traffic = 0;
        SW_EACH_TABLE(table, store) {
            if (useful_cost(table) <= rate * (double)table->device.traffic)
                left -= useful_cost(table);
            else
                traffic += (double)table->device.traffic;
        }
        if (traffic == 0 || left / traffic <= rate)
            return rate;
        rate = left / traffic;
    }
}

static uint64_t fair_cost(const sw_table *table, double rate) {
    double earned = rate * (double)table->device.traffic;
    return (uint64_t)(earned < useful_cost(table) ? earned : useful_cost(table));
}

/* The other table whose pool is furthest over its fair size, if that is by a quarter. */
static sw_table *find_donor(const sw_table *wanting, double rate) {
    sw_table *donor = NULL;
    uint64_t most = 0;
    SW_EACH_TABLE(table, wanting->store) {
        uint64_t excess = sw_excess(pool_cost(table), fair_cost(table, rate) / 4 * 5);
        if (table != wanting && excess > most) {
            most = excess;
            donor = table;
        }
    }
    return donor;
}

/* Room */

static uint64_t unused_cost(const sw_table_store *store, uint64_t allowance) {
    SW_EACH_TABLE(table, store) {
        allowance = sw_excess(allowance, pool_cost(table));
    }
    return allowance;
}

static uint64_t slots_with_tags(const sw_table *wanting) {
    uint64_t bytes = wanting->context->layout.device_tag_bytes;
    SW_EACH_TABLE(table, wanting->store) {
        bytes -= table == wanting ? 0 : table->device.slots.tags.bytes;
    }
    return sw_min(bytes / SW_SLOT_TAG_BYTES, SW_MOST_DEVICE_SLOTS);
}

static uint64_t obtainable_slots(const sw_table *table, uint64_t allowance) {
    uint64_t more = unused_cost(table->store, allowance) / slot_cost(table);
    return sw_min(table->device.pool.capacity + more, slots_with_tags(table));
}

/* Allocating */

static sw_status copy_rows(const sw_table *table, void *memory) {
    const sw_device_pool *pool = &table->device.pool;
    const sw_channel *channel = table->store->device.channel;
    if (!pool->base)
        return SW_OK;
    return channel->ops->copy(channel->device, channel->work.stream, SW_DEVICE_TO_DEVICE, memory,
                              pool->base, (size_t)table->device.slots.reached * pool->pitch);
}

/* Moves the pool, if there is one, to new memory that has been claimed. A failure refunds that,
 * and leaves the pool as it was. */
static sw_status replace_pool(sw_table *table, uint64_t slots) {
    sw_context *context = table->context;
    sw_device_pool *pool = &table->device.pool;
    void *memory = NULL;
    sw_status status =
        context->device->ops->allocate(context->device, slots * pool->pitch, &memory);
    if (status != SW_OK) {
        sw_quota_refund(context, slots * pool->pitch);
        return status;
    }
    status = copy_rows(table, memory);
    if (status == SW_OK)
        status = sw_device_slots_grow(&table->device.slots, &context->host, (uint32_t)slots);
    if (status != SW_OK) {
        sw_quota_free(table->store, memory, slots * pool->pitch);
        return status;
    }
    sw_quota_free(table->store, pool->base, sw_device_cache_bytes(&table->device));
    pool->base = memory;
    pool->capacity = (uint32_t)slots;
    return SW_OK;
}

/* Others may have taken more of the device than the budget leaves them, so less is tried too. */
static sw_status make_pool(sw_table *table, uint64_t slots) {
    const sw_device_pool *pool = &table->device.pool;
    for (;; slots /= 2) {
        slots = sw_max(slots, SW_LEAST_SLOTS);
        if (slots == SW_LEAST_SLOTS)
            SW_TRY(sw_quota_demand(table, slots * pool->pitch));
        else if (!sw_quota_claim(table->store, slots * pool->pitch))
            continue;
        sw_status status = replace_pool(table, slots);
        if (status != SW_ERROR_SYSTEM || slots == SW_LEAST_SLOTS)
            return status;
    }
}

sw_status sw_device_pool_start(sw_table *table) {
    while (slots_with_tags(table) < SW_LEAST_SLOTS)
        SW_TRY(sw_quota_give_up_pool(sw_quota_largest_pool(table->store)));
    uint64_t allowance = sw_quota_for_pools(table->store);
    uint64_t slots = sw_min(FIRST_POOL_BYTES, allowance / HEADROOM_PARTS) / slot_cost(table);
    return make_pool(table, sw_min(slots, obtainable_slots(table, allowance) / 2));
}

/* Growing */

static bool is_worthwhile(const sw_table *table, uint64_t slots) {
    return slots > table->device.pool.capacity + table->device.pool.capacity / 8;
}

/* The last step starts from a pool that fits the headroom, so that it can be a copy. */
static uint64_t choose_slots(const sw_table *table, uint64_t allowance, double rate) {
    uint64_t fair = fair_cost(table, rate) / slot_cost(table);
    uint64_t step = (uint64_t)GROWTH * table->device.pool.capacity;
    return step * slot_cost(table) > allowance / HEADROOM_PARTS ? fair : sw_min(step, fair);
}

/* A large pool will have to send its own rows down too. */
static sw_status take_from_donors(sw_table *table, uint64_t slots, uint64_t allowance,
                                  double rate) {
    uint64_t own_price =
        pool_cost(table) > allowance / HEADROOM_PARTS ? sw_device_cache_bytes(&table->device) : 0;
    while (obtainable_slots(table, allowance) < slots) {
        sw_table *donor = find_donor(table, rate);
        if (!donor ||
            sw_device_cache_bytes(&donor->device) + own_price > table->device.evicted_bytes)
            break;
        table->device.evicted_bytes -= sw_device_cache_bytes(&donor->device);
        SW_TRY(sw_quota_give_up_pool(donor));
    }
    return SW_OK;
}

/* What the pool could have and leave every other its fair size. */
static uint64_t uncontested_slots(const sw_table *wanting, uint64_t allowance, double rate) {
    SW_EACH_TABLE(table, wanting->store) {
        if (table != wanting)
            allowance = sw_excess(allowance, sw_max(pool_cost(table), fair_cost(table, rate)));
    }
    return allowance / slot_cost(wanting);
}

/* The budget was fixed before others took their part of the device, so that is asked too. A pool
 * that has to send its rows down takes up to `most`, so as not to do that again. */
static sw_status resize(sw_table *table, uint64_t slots, uint64_t most) {
    sw_device *device = table->context->device;
    const sw_device_pool *pool = &table->device.pool;
    uint64_t unused;
    SW_TRY(device->ops->free_bytes(device, &unused));
    unused -= unused / HEADROOM_PARTS;
    uint64_t beside = sw_min(slots, unused / pool->pitch);
    bool is_near_enough = beside == slots || beside >= (uint64_t)GROWTH * pool->capacity;
    if (is_near_enough && sw_quota_claim(table->store, beside * pool->pitch))
        return replace_pool(table, beside);

    unused = sw_min(unused, sw_quota_unclaimed(table->context));
    most = sw_min(most, pool->capacity + unused / pool->pitch);
    if (!is_worthwhile(table, most) ||
        table->device.evicted_bytes < sw_device_cache_bytes(&table->device))
        return SW_OK;
    table->device.evicted_bytes = 0;
    SW_TRY(sw_quota_give_up_pool(table));
    return make_pool(table, most);
}

static sw_status grow(sw_table *table) {
    sw_table_store *store = table->store;
    uint64_t allowance = sw_quota_for_pools(store);
    allowance -= allowance / HEADROOM_PARTS;
    age_traffic(store, allowance);
    double rate = find_rate(store, allowance);
    uint64_t slots = choose_slots(table, allowance, rate);
    if (!is_worthwhile(table, slots))
        return SW_OK;
    SW_TRY(take_from_donors(table, slots, allowance, rate));
    uint64_t obtainable = obtainable_slots(table, allowance);
    uint64_t most = sw_clamp(uncontested_slots(table, allowance, rate), slots, 2 * slots);
    slots = sw_min(slots, obtainable);
    return is_worthwhile(table, slots) ? resize(table, slots, sw_min(most, obtainable)) : SW_OK;
}

/* A pool that cannot grow, for want of memory or of disk for another's rows, still works. */
sw_status sw_device_pool_try_to_grow(sw_table *table) {
    sw_device_cache *cache = &table->device;
    uint32_t before = cache->pool.capacity;
    if (cache->cramped && cache->unreviewed_rows < before / 4)
        return SW_OK;
    sw_status status = grow(table);
    cache->unreviewed_rows = 0;
    cache->cramped = cache->pool.capacity <= before;
    if (!cache->cramped)
        cache->evicted_bytes = 0;
    return status == SW_ERROR_DEVICE || cache->pool.capacity == 0 ? status : SW_OK;
}
