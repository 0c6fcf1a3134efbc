#include "table/device/slots.h"

#include <string.h>

enum {
    AHEAD = 24
};

_Static_assert(SW_MOST_HEAT + 1 == 1 << SW_HEAT_BITS, "the heat fills its bits");
_Static_assert(SW_SLOT_FREE == 0, "zeroed marks are of free slots");

sw_status sw_device_slots_grow(sw_device_slots *slots, sw_ledger *host, uint32_t capacity) {
    sw_status status = sw_region_grow(&slots->tags, host, (size_t)capacity * SW_SLOT_TAG_BYTES);
    /* Even a failure may have moved the memory. */
    size_t old = slots->capacity;
    slots->capacity = status == SW_OK ? capacity : slots->capacity;
    if (slots->capacity == 0)
        return status;
    slots->keys = slots->tags.base;
    uint8_t *marks = (uint8_t *)(slots->keys + slots->capacity);
    memmove(marks, slots->keys + old, old);
    memset(marks + old, 0, (size_t)2 * slots->capacity - old);
    slots->marks = (_Atomic uint8_t *)marks;
    slots->traces = marks + slots->capacity;
    return status;
}

void sw_device_slots_clear(sw_device_slots *slots) {
    if (slots->reached > 0)
        memset((void *)slots->marks, 0, slots->reached);
    slots->reached = slots->taken = slots->rows = slots->protected_rows = 0;
}

void sw_device_slots_destroy(sw_device_slots *slots, sw_ledger *host) {
    sw_region_release(&slots->tags, host);
    *slots = (sw_device_slots){.working_rows = slots->working_rows};
}

static void set_mark(const sw_device_slots *slots, uint32_t slot, sw_slot_state state,
                     unsigned heat) {
    atomic_store_explicit(&slots->marks[slot],
                          (uint8_t)(state << SW_HEAT_BITS | sw_min(heat, SW_MOST_HEAT)),
                          memory_order_relaxed);
}

uint32_t sw_device_slots_take(sw_device_slots *slots) {
    if (slots->taken++ == slots->reached)
        return slots->reached++;
    uint32_t slot = slots->first_free;
    slots->first_free = (uint32_t)slots->keys[slot];
    return slot;
}

void sw_device_slots_give_back(sw_device_slots *slots, uint32_t slot) {
    slots->keys[slot] = slots->first_free;
    slots->first_free = slot;
    slots->taken--;
}

void sw_device_slots_occupy(sw_device_slots *slots, uint32_t slot, int64_t key, bool protect,
                            unsigned heat) {
    slots->keys[slot] = key;
    set_mark(slots, slot, protect ? SW_SLOT_PROTECTED : SW_SLOT_PROBATION, heat);
    slots->protected_rows += protect;
    slots->rows++;
}

void sw_device_slots_vacate(sw_device_slots *slots, uint32_t slot) {
    slots->protected_rows -= sw_device_slots_state(slots, slot) == SW_SLOT_PROTECTED;
    slots->rows--;
    set_mark(slots, slot, SW_SLOT_FREE, 0);
    sw_device_slots_give_back(slots, slot);
}

size_t sw_device_slots_list(const sw_device_slots *slots, uint32_t *next, size_t most,
                            uint32_t *listed) {
    size_t count = 0;
    for (; *next < slots->reached && count < most; ++*next)
        if (sw_device_slots_state(slots, *next) != SW_SLOT_FREE)
            listed[count++] = *next;
    return count;
}

/* The policy */

void sw_device_slots_use(const sw_device_slots *slots, const uint32_t *used, size_t count,
                         unsigned heat) {
    const sw_device_slots view = *slots;
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count && used[i + AHEAD] < view.capacity)
            __builtin_prefetch((const void *)&view.marks[used[i + AHEAD]]);
        unsigned mark = used[i] < view.capacity ? sw_device_slots_mark(&view, used[i]) : 0;
        sw_slot_state state = (sw_slot_state)(mark >> SW_HEAT_BITS);
        unsigned before = mark & SW_MOST_HEAT;
        /* A hot row's mark is only read, or its line would pass from core to core. */
        if (state == SW_SLOT_LEAVING)
            set_mark(&view, used[i], SW_SLOT_PROBATION, before + heat);
        else if (state != SW_SLOT_FREE && heat > 0 && before < SW_MOST_HEAT)
            set_mark(&view, used[i], state, before + heat);
    }
}

void sw_device_slots_mark_leaving(sw_device_slots *slots, uint32_t slot) {
    slots->protected_rows -= sw_device_slots_state(slots, slot) == SW_SLOT_PROTECTED;
    set_mark(slots, slot, SW_SLOT_LEAVING, sw_device_slots_heat(slots, slot));
}

/* Moves the hand just past the next slot in `state`, of which there must be one. */
static uint32_t advance(const sw_device_slots *slots, uint32_t *hand, sw_slot_state state) {
    for (uint32_t slot = *hand;; slot++) {
        if (slot >= slots->reached)
            slot = 0;
        if (sw_device_slots_state(slots, slot) == state) {
            *hand = slot + 1;
            return slot;
        }
    }
}

static void unprotect_one(sw_device_slots *slots) {
    for (;;) {
        uint32_t slot = advance(slots, &slots->protected_hand, SW_SLOT_PROTECTED);
        unsigned heat = sw_device_slots_heat(slots, slot);
        if (heat == 0) {
            set_mark(slots, slot, SW_SLOT_PROBATION, 1);
            slots->protected_rows--;
            return;
        }
        set_mark(slots, slot, SW_SLOT_PROTECTED, heat - 1);
    }
}

/* A tenth of the rows, or enough for the batches being prefetched, computed and left behind. */
static uint64_t probation_share(const sw_device_slots *slots) {
    return sw_clamp(3 * slots->working_rows, slots->rows / 10, slots->rows - slots->rows / 4);
}

void sw_device_slots_choose_victims(sw_device_slots *slots, size_t count, uint32_t *victims) {
    uint64_t most_protected = slots->rows - sw_max(probation_share(slots), count);
    for (size_t chosen = 0; chosen < count;) {
        while (slots->protected_rows > most_protected)
            unprotect_one(slots);
        uint32_t slot = advance(slots, &slots->probation_hand, SW_SLOT_PROBATION);
        unsigned heat = sw_device_slots_heat(slots, slot);
        if (heat >= 2) {
            set_mark(slots, slot, SW_SLOT_PROTECTED, heat - 1);
            slots->protected_rows++;
        } else {
            sw_device_slots_mark_leaving(slots, slot);
            victims[chosen++] = slot;
        }
    }
}

/* Never 0. */
static uint8_t trace_of(uint64_t hash) {
    return (uint8_t)((hash & 0xffff) % 255 + 1);
}

void sw_device_slots_leave_trace(sw_device_slots *slots, uint64_t hash) {
    slots->traces[sw_scale_hash(hash, slots->capacity)] = trace_of(hash);
}

bool sw_device_slots_take_trace(sw_device_slots *slots, uint64_t hash) {
    uint8_t *cell = &slots->traces[sw_scale_hash(hash, slots->capacity)];
    if (*cell != trace_of(hash))
        return false;
    *cell = 0;
    return true;
}
