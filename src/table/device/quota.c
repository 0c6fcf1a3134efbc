#include "table/device/quota.h"

#include <stepwell/device.h>

#include "table/device/buffers.h"
#include "table/device/channel.h"
#include "table/device/demote.h"

static uint64_t held_bytes(const sw_table_store *store) {
    uint64_t bytes = 0;
    SW_EACH_TABLE(table, store) {
        bytes += table->device.held_bytes;
    }
    return bytes;
}

/* Tensors are left room to double, since each time they ask for more a whole pool has to leave. */
uint64_t sw_quota_for_pools(const sw_table_store *store) {
    const sw_context *context = store->context;
    uint64_t budget = context->device_memory.budget;
    return sw_excess(budget - sw_min(2 * context->device_sharing.tensors, budget / 2),
                     sw_device_buffers_allowance(store) +
                         sw_max(held_bytes(store), store->device.held_peak));
}

/* Giving back */

void sw_quota_refund(sw_context *context, uint64_t bytes) {
    sw_ledger_refund(&context->device_memory, bytes);
    context->device_sharing.tables -= bytes;
}

/* A device that has failed has nothing left to wait for or to free. */
void sw_quota_free(const sw_table_store *store, void *memory, uint64_t bytes) {
    sw_device *device = store->context->device;
    if (!memory)
        return;
    sw_failure failure = sw_failure_save();
    if (store->device.channel)
        (void)sw_channel_drain(store->device.channel);
    (void)device->ops->free(device, memory);
    sw_failure_restore(&failure);
    sw_quota_refund(store->context, bytes);
}

void sw_quota_free_pool(sw_table *table) {
    sw_device_cache *cache = &table->device;
    sw_demote_cancel(table);
    sw_quota_free(table->store, cache->pool.base, sw_device_cache_bytes(&table->device));
    sw_gate_close(&table->gate);
    cache->pool.base = NULL;
    cache->pool.capacity = 0;
    sw_device_slots_destroy(&cache->slots, &table->context->host);
    sw_gate_open(&table->gate);
    cache->cramped = false;
}

sw_status sw_quota_give_up_pool(sw_table *table) {
    SW_TRY(sw_demote_all(table));
    sw_quota_free_pool(table);
    return SW_OK;
}

sw_table *sw_quota_largest_pool(const sw_table_store *store) {
    sw_table *largest = NULL;
    SW_EACH_TABLE(table, store) {
        if (sw_device_cache_bytes(&table->device) >
            (largest ? sw_device_cache_bytes(&largest->device) : 0))
            largest = table;
    }
    return largest;
}

/* Serves as `ask_tables`. */
static sw_status lend(sw_table_store *store, uint64_t most) {
    const sw_device_sharing *sharing = &store->context->device_sharing;
    for (sw_table *table; sharing->tables > most && (table = sw_quota_largest_pool(store));)
        SW_TRY(sw_quota_give_up_pool(table));
    if (sharing->tables > most)
        sw_device_buffers_close(store);
    return SW_OK;
}

/* Claiming */

uint64_t sw_quota_unclaimed(const sw_context *context) {
    const sw_device_sharing *sharing = &context->device_sharing;
    return sw_excess(context->device_memory.budget, sharing->tables + sharing->tensors);
}

/* The tensors may keep `entitlement`. SW_ERROR_BUDGET comes without a message. */
static sw_status claim(sw_context *context, uint64_t bytes, uint64_t entitlement) {
    sw_device_sharing *sharing = &context->device_sharing;
    uint64_t most =
        sw_max(sw_excess(context->device_memory.budget, sharing->tables + bytes), entitlement);
    sw_status asked =
        sharing->tensors > most ? sharing->ask_tensors(context->tensor_store, most) : SW_OK;
    if (sw_quota_unclaimed(context) < bytes)
        return asked == SW_OK ? SW_ERROR_BUDGET : asked;
    SW_TRY(sw_ledger_charge(&context->device_memory, bytes));
    sharing->ask_tables = lend;
    sharing->tables += bytes;
    return SW_OK;
}

bool sw_quota_claim(sw_table_store *store, uint64_t bytes) {
    return claim(store->context, bytes, store->context->device_memory.budget / 2) == SW_OK;
}

/* The buffers take less than half of any budget that has room for the least of them twice. */
static sw_status refuse(const sw_table *table, uint64_t bytes) {
    const sw_context *context = table->context;
    const sw_device_sharing *sharing = &context->device_sharing;
    uint64_t enough = 2 * (sharing->tables + sharing->tensors + bytes +
                           SW_LEAST_SLOTS * (uint64_t)table->device.pool.pitch);
    return sw_fail(SW_ERROR_BUDGET,
                   "device budget of %s has no room for rows of %s%s; set device_mem_size to at "
                   "least %s",
                   sw_size_text(context->device_memory.budget).text,
                   sw_size_text(table->cache.row_bytes).text,
                   sharing->tensors > 0 ? " beside the tensors that are acquired" : "",
                   sw_size_text(enough).text);
}

sw_status sw_quota_demand(sw_table *table, uint64_t bytes) {
    while (!sw_quota_claim(table->store, bytes)) {
        sw_table *largest = sw_quota_largest_pool(table->store);
        if (!largest) {
            sw_status status = claim(table->context, bytes, 0);
            return status == SW_ERROR_BUDGET ? refuse(table, bytes) : status;
        }
        SW_TRY(sw_quota_give_up_pool(largest));
    }
    return SW_OK;
}

/* The caller's memory */

static sw_status hold(sw_table *table, uint64_t bytes) {
    sw_context *context = table->context;
    uint64_t budget = context->device_memory.budget;
    uint64_t before = table->device.held_bytes;
    sw_status status = SW_ERROR_BUDGET;
    if (bytes <= before)
        sw_quota_refund(context, before - bytes);
    else if (bytes > budget / 4 - (held_bytes(table->store) - before) ||
             (status = sw_quota_demand(table, bytes - before)) == SW_ERROR_BUDGET)
        return sw_fail(status,
                       "device budget of %s has no room for %s of the caller's; hold less, or "
                       "raise device_mem_size",
                       sw_size_text(budget).text, sw_size_text(bytes).text);
    else
        SW_TRY(status);
    table->device.held_bytes = bytes;
    table->store->device.held_peak =
        sw_max(table->store->device.held_peak, held_bytes(table->store));
    return SW_OK;
}

sw_status sw_table_hold_device_bytes(sw_table *table, uint64_t bytes) {
    SW_TRY(sw_table_check(table));
    SW_TRY(sw_context_check_device(table->context));
    sw_fair_lock_acquire(&table->context->lock);
    sw_status status = hold(table, bytes);
    sw_fair_lock_release(&table->context->lock);
    return status;
}
