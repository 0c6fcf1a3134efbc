/* What the host knows of a table's slots on the device, and the choice of which rows leave first.
 *
 * The policy is S3-FIFO, over a byte for each slot. A row that is chosen to leave stays in use
 * until its copy has reached the host, and any use meanwhile keeps it. */
#ifndef SW_TABLE_DEVICE_SLOTS_H
#define SW_TABLE_DEVICE_SLOTS_H

#include "base/numbers.h"
#include "table/cache/cache.h"

enum {
    SW_SLOT_TAG_BYTES = 10,
    SW_LEAST_SLOTS = 2,
    SW_HEAT_BITS = 3,
};

/* A zeroed one has no slots. */
typedef struct sw_device_slots {
    sw_region tags;
    int64_t *keys;          /* In a slot that was given back, the next such. */
    _Atomic uint8_t *marks; /* A sw_slot_state above the heat. */
    uint8_t *traces;        /* Traces of the keys that have lately left, or passed through. */
    uint32_t capacity;
    uint32_t reached; /* No slot from here on has been taken. */
    uint32_t first_free;
    uint32_t taken; /* By rows, and by those on their way in. */
    uint32_t rows;
    uint32_t protected_rows;
    uint32_t probation_hand;
    uint32_t protected_hand;
    uint64_t working_rows; /* How many a call has lately brought. */
} sw_device_slots;

/* Raises the capacity. A failure changes nothing. */
sw_status sw_device_slots_grow(sw_device_slots *slots, sw_ledger *host, uint32_t capacity);
void sw_device_slots_clear(sw_device_slots *slots);
void sw_device_slots_destroy(sw_device_slots *slots, sw_ledger *host);

static inline uint32_t sw_device_slots_free(const sw_device_slots *slots) {
    return slots->capacity - slots->taken;
}

/* The last free slots are only for rows that pass through, so that a lookup can be served when no
 * row can leave. */
static inline uint32_t sw_device_slots_available(const sw_device_slots *slots) {
    return (uint32_t)sw_excess(sw_device_slots_free(slots), slots->capacity / 64 + 1);
}

/* Takes a free slot, which must exist. It is then either occupied or given back. */
uint32_t sw_device_slots_take(sw_device_slots *slots);
void sw_device_slots_give_back(sw_device_slots *slots, uint32_t slot);
void sw_device_slots_occupy(sw_device_slots *slots, uint32_t slot, int64_t key, bool protect,
                            unsigned heat);
void sw_device_slots_vacate(sw_device_slots *slots, uint32_t slot);

static inline unsigned sw_device_slots_mark(const sw_device_slots *slots, uint32_t slot) {
    return atomic_load_explicit(&slots->marks[slot], memory_order_relaxed);
}

static inline sw_slot_state sw_device_slots_state(const sw_device_slots *slots, uint32_t slot) {
    return (sw_slot_state)(sw_device_slots_mark(slots, slot) >> SW_HEAT_BITS);
}

static inline unsigned sw_device_slots_heat(const sw_device_slots *slots, uint32_t slot) {
    return sw_device_slots_mark(slots, slot) & SW_MOST_HEAT;
}

/* Keeps these rows from leaving, and adds `heat` to each. It skips slots without a row. Threads may
 * do this side by side, and may lose a count. */
void sw_device_slots_use(const sw_device_slots *slots, const uint32_t *used, size_t count,
                         unsigned heat);

/* Marks the `count` least valuable rows as leaving. There must be that many, and none leaving. */
void sw_device_slots_choose_victims(sw_device_slots *slots, size_t count, uint32_t *victims);

/* Lists up to `most` slots that hold rows, from `*next` on, and moves that past them. */
size_t sw_device_slots_list(const sw_device_slots *slots, uint32_t *next, size_t most,
                            uint32_t *listed);
void sw_device_slots_mark_leaving(sw_device_slots *slots, uint32_t slot);

/* `hash` is of a key. Taking a trace tells whether it was there. */
void sw_device_slots_leave_trace(sw_device_slots *slots, uint64_t hash);
bool sw_device_slots_take_trace(sw_device_slots *slots, uint64_t hash);

#endif
