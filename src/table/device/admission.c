#include "table/device/admission.h"

#include <string.h>

#include "table/device/channel.h"
#include "table/write/admission.h"
#include "table/write/erase.h"

enum {
    NEW_ROW_BYTES = sizeof(int64_t) + sizeof(uint32_t)
};

static sw_status draw_rows(const sw_table *table, sw_array_pair row, sw_array_pair keys,
                           sw_array_pair slots, size_t count) {
    sw_channel *channel = table->store->device.channel;
    const sw_spec *spec = &table->spec;
    const sw_device_pool *pool = &table->device.pool;
    SW_TRY(sw_channel_copy(channel, SW_HOST_TO_DEVICE, slots, count * sizeof(uint32_t)));
    if (!spec->random || spec->format.value_bytes < spec->format.row_bytes) {
        memcpy(row.host, table->first_row, spec->format.row_bytes);
        SW_TRY(sw_channel_copy(channel, SW_HOST_TO_DEVICE, row, spec->format.row_bytes));
        SW_TRY(channel->ops->fill(channel->device, &channel->work, pool, row.device, slots.device,
                                  (uint32_t)count));
    }
    if (!spec->random)
        return SW_OK;
    SW_TRY(sw_channel_copy(channel, SW_HOST_TO_DEVICE, keys, count * sizeof(int64_t)));
    return channel->ops->initialize(channel->device, &channel->work, pool, &spec->initializer,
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
    sw_channel *channel = table->store->device.channel;
    size_t row_bytes = table->cache.row_bytes;
    size_t room = sw_min(sw_min(count, sw_device_slots_available(&table->device.slots)),
                         sw_channel_most_terms(channel, &table->spec.format, NEW_ROW_BYTES));
    if (room == 0 || (table->spec.random && !channel->ops->initialize))
        return sw_admit(table, keys, count, NULL);

    sw_packet *packet;
    SW_TRY(sw_channel_take(channel, row_bytes + room * NEW_ROW_BYTES, &packet));
    sw_array_pair row = sw_channel_add(channel, packet, row_bytes);
    sw_array_pair fresh = sw_channel_add(channel, packet, room * sizeof(int64_t));
    sw_array_pair slots = sw_channel_add(channel, packet, room * sizeof(uint32_t));
    sw_device_intake intake = {fresh.host, slots.host, room, 0};
    sw_status admitted = sw_admit(table, keys, count, &intake);
    if (intake.count == 0)
        return admitted;
    sw_status drawn =
        sw_channel_finish(channel, packet, draw_rows(table, row, fresh, slots, intake.count));
    /* A row that could not be drawn goes back to being due. */
    for (size_t i = 0; drawn != SW_OK && i < intake.count; i++)
        sw_unmake_row(table, intake.keys[i], table->spec.options.permit_filter_value - 1);
    table->device.call_rows += intake.count;
    table->device.unreviewed_rows += intake.count;
    return drawn == SW_OK ? admitted : drawn;
}
