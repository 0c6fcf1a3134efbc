#include "table/device/birth.h"

#include <string.h>

#include "table/device/ferry.h"
#include "table/lookup/admission.h"
#include "table/write/erase.h"

enum {
    NEWBORN_BYTES = sizeof(int64_t) + sizeof(uint32_t)
};

static sw_status draw_rows(const sw_table *table, sw_twin row, sw_twin keys, sw_twin slots,
                           size_t count) {
    sw_ferry *ferry = table->store->device.ferry;
    const sw_spec *spec = &table->spec;
    const sw_device_pool *pool = &table->device.pool;
    SW_TRY(sw_ferry_copy(ferry, SW_HOST_TO_DEVICE, slots, count * sizeof(uint32_t)));
    if (!spec->random || spec->format.value_bytes < spec->format.row_bytes) {
        memcpy(row.host, table->first_row, spec->format.row_bytes);
        SW_TRY(sw_ferry_copy(ferry, SW_HOST_TO_DEVICE, row, spec->format.row_bytes));
        SW_TRY(ferry->ops->fill(ferry->device, &ferry->work, pool, row.device, slots.device,
                                (uint32_t)count));
    }
    if (!spec->random)
        return SW_OK;
    SW_TRY(sw_ferry_copy(ferry, SW_HOST_TO_DEVICE, keys, count * sizeof(int64_t)));
    return ferry->ops->initialize(ferry->device, &ferry->work, pool, &spec->initializer,
                                  keys.device, slots.device, (uint32_t)count);
}

void sw_unmake_row(sw_table *table, int64_t key, uint64_t count) {
    sw_erase_key(table, key);
    if (count > 0)
        sw_table_enter(table, key, sw_index_find(&table->index, key),
                       sw_location_make(SW_COUNTED, count));
    table->admitted--;
}

sw_status sw_admit_on_device(sw_table *table, const int64_t *keys, size_t count) {
    sw_ferry *ferry = table->store->device.ferry;
    size_t row_bytes = table->cache.row_bytes;
    size_t room = sw_min(sw_min(count, sw_slots_available(&table->device.slots)),
                         sw_ferry_most_terms(ferry, &table->spec.format, NEWBORN_BYTES));
    if (room == 0 || (table->spec.random && !ferry->ops->initialize))
        return sw_admit(table, keys, count, NULL);

    sw_load *load;
    SW_TRY(sw_ferry_take(ferry, row_bytes + room * NEWBORN_BYTES, &load));
    sw_twin row = sw_ferry_add(ferry, load, row_bytes);
    sw_twin born = sw_ferry_add(ferry, load, room * sizeof(int64_t));
    sw_twin slots = sw_ferry_add(ferry, load, room * sizeof(uint32_t));
    sw_cradle cradle = {born.host, slots.host, room, 0};
    sw_status admitted = sw_admit(table, keys, count, &cradle);
    if (cradle.count == 0)
        return admitted;
    sw_status drawn =
        sw_ferry_finish(ferry, load, draw_rows(table, row, born, slots, cradle.count));
    /* A row that could not be drawn goes back to being due. */
    for (size_t i = 0; drawn != SW_OK && i < cradle.count; i++)
        sw_unmake_row(table, cradle.keys[i], table->spec.options.permit_filter_value - 1);
    table->device.call_rows += cradle.count;
    table->device.unreviewed_rows += cradle.count;
    return drawn == SW_OK ? admitted : drawn;
}
