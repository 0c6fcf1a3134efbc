/* Reads rows that are on the device, and leaves them there. It blocks until they have arrived. */
#ifndef SW_TABLE_DEVICE_FETCH_H
#define SW_TABLE_DEVICE_FETCH_H

#include "table/device/channel.h"
#include "table/store.h"

/* A packet of slots that go up, and of their rows that come down. */
typedef struct sw_row_packet {
    sw_packet *packet;
    size_t count;
    sw_array_pair slots;
    sw_array_pair rows;
} sw_row_packet;

static inline size_t sw_row_packet_item_bytes(const sw_table *table) {
    return sizeof(uint32_t) + table->cache.row_bytes;
}

/* Finds the arrays in a packet for `count` rows. */
sw_row_packet sw_row_packet_in(const sw_table *table, sw_packet *packet, size_t count);

/* Queues the packing of the packet's rows, in the call's order. */
sw_status sw_row_packet_pack(const sw_table *table, const sw_row_packet *row_packet);

/* Opens a row packet of up to `wanted` rows, and at least one. The caller lists its slots, and may
 * lower its count. Once fetched, its rows last until the channel's next packet is taken. */
sw_status sw_fetch_open(sw_table *table, size_t wanted, sw_row_packet *row_packet);
sw_status sw_fetch(sw_table *table, const sw_row_packet *row_packet);

/* Reads the stage's wanted rows that are on the device, which become clean. */
sw_status sw_fetch_staged(sw_table *table, sw_stage *stage);

sw_status sw_fetch_each(sw_table *table, void (*visit)(void *user, int64_t key, const void *row),
                        void *user);

#endif
