#include "table/device/fetch.h"

#include <string.h>

sw_parcel sw_parcel_in(const sw_table *table, sw_load *load, size_t count) {
    const sw_ferry *ferry = table->store->device.ferry;
    sw_parcel parcel = {.load = load, .count = count};
    load->used = 0;
    parcel.slots = sw_ferry_add(ferry, load, count * sizeof(uint32_t));
    parcel.rows = sw_ferry_add(ferry, load, count * table->cache.row_bytes);
    return parcel;
}

sw_status sw_parcel_pack(const sw_table *table, const sw_parcel *parcel) {
    sw_ferry *ferry = table->store->device.ferry;
    SW_TRY(
        sw_ferry_copy(ferry, SW_HOST_TO_DEVICE, parcel->slots, parcel->count * sizeof(uint32_t)));
    return ferry->ops->pack(ferry->device, &ferry->work, &table->device.pool, parcel->slots.device,
                            (uint32_t)parcel->count, parcel->rows.device);
}

sw_status sw_fetch_open(sw_table *table, size_t wanted, sw_parcel *parcel) {
    sw_device_tier *tier = &table->store->device;
    if (!tier->ferry)
        SW_TRY(sw_ferry_create(table->context, tier->size, &tier->ferry));
    sw_ferry *ferry = tier->ferry;
    size_t item_bytes = sw_parcel_item_bytes(table);
    size_t count = sw_clamp(wanted, 1, sw_ferry_most_terms(ferry, &table->spec.format, item_bytes));
    sw_load *load;
    SW_TRY(sw_ferry_take(ferry, count * item_bytes, &load));
    *parcel = sw_parcel_in(table, load, count);
    return SW_OK;
}

static sw_status queue_fetch(const sw_table *table, const sw_parcel *parcel) {
    sw_ferry *ferry = table->store->device.ferry;
    sw_status status = sw_parcel_pack(table, parcel);
    if (status == SW_OK)
        status = sw_ferry_copy(ferry, SW_DEVICE_TO_HOST, parcel->rows,
                               parcel->count * table->cache.row_bytes);
    return sw_ferry_finish(ferry, parcel->load, status);
}

sw_status sw_fetch(sw_table *table, const sw_parcel *parcel) {
    sw_ferry *ferry = table->store->device.ferry;
    if (parcel->count == 0)
        return SW_OK;
    if (ferry->underway) {
        SW_TRY(queue_fetch(table, parcel));
    } else {
        SW_TRY(sw_ferry_begin(ferry, ferry->up_stream));
        SW_TRY(sw_ferry_end(ferry, queue_fetch(table, parcel)));
    }
    return sw_ferry_wait(ferry, parcel->load->done);
}

/* The stage's first such item from `item` on, or its count. */
static size_t next_wanted(const sw_stage *stage, size_t item) {
    while (item < stage->count && (stage->items[item].state != SW_STAGED_WANTED ||
                                   !sw_is_on_device(stage->items[item].location)))
        item++;
    return item;
}

sw_status sw_fetch_staged(sw_table *table, sw_stage *stage) {
    size_t item = table->device.slots.rows > 0 ? next_wanted(stage, 0) : stage->count;
    while (item < stage->count) {
        sw_parcel parcel;
        SW_TRY(sw_fetch_open(table, stage->count - item, &parcel));
        uint32_t *slots = parcel.slots.host;
        size_t count = 0;
        for (size_t i = item; i < stage->count && count < parcel.count;
             i = next_wanted(stage, i + 1))
            slots[count++] = sw_device_slot_of(stage->items[i].location);
        parcel.count = count;
        SW_TRY(sw_fetch(table, &parcel));
        for (size_t i = 0; i < count; i++, item = next_wanted(stage, item)) {
            memcpy(sw_stage_row(stage, item), (char *)parcel.rows.host + i * stage->row_bytes,
                   stage->row_bytes);
            stage->items[item].state = SW_STAGED_CLEAN;
        }
    }
    return SW_OK;
}

sw_status sw_fetch_each(sw_table *table, void (*visit)(void *user, int64_t key, const void *row),
                        void *user) {
    const sw_slots *slots = &table->device.slots;
    uint32_t next = 0;
    for (size_t left = slots->rows; left > 0;) {
        sw_parcel parcel;
        SW_TRY(sw_fetch_open(table, left, &parcel));
        uint32_t *listed = parcel.slots.host;
        left -= sw_slots_list(slots, &next, parcel.count, listed);
        SW_TRY(sw_fetch(table, &parcel));
        for (size_t i = 0; i < parcel.count; i++)
            visit(user, slots->keys[listed[i]],
                  (char *)parcel.rows.host + i * table->cache.row_bytes);
    }
    return SW_OK;
}
