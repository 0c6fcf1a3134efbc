#include "table/device/window.h"

enum {
    TASK_KEYS = 4 * SW_CHUNK,
    /* A gap is a location, above the key's position in its task. Each task's gaps have a stretch of
     * the array, and end at an END. */
    POSITION_BITS = 12,
    STRETCH = TASK_KEYS + 1,
    KEY_BYTES = 16,
    AHEAD = 8,
};

#define END UINT64_MAX

_Static_assert(TASK_KEYS == 1 << POSITION_BITS, "a position fills its bits");

size_t sw_device_window_most_keys(const sw_table *table) {
    return table->context->layout.scratch_bytes / KEY_BYTES;
}

static size_t task_count(const sw_device_window *window) {
    return sw_divide_up(window->count, TASK_KEYS);
}

static void locate_task(void *argument, size_t task) {
    sw_device_window *window = argument;
    size_t begin = task * TASK_KEYS;
    size_t count = sw_min(window->count - begin, TASK_KEYS);
    uint32_t *slots = window->slots + begin;
    uint64_t *gaps = window->gaps + task * STRETCH;
    size_t gap_count = 0;
    bool all_have_rows = true;
    for (size_t first = 0; first < count; first += SW_CHUNK) {
        sw_location locations[SW_CHUNK];
        size_t chunk = sw_min(count - first, SW_CHUNK);
        sw_index_locate(&window->table->index, window->keys + begin + first, chunk, locations);
        for (size_t i = 0; i < chunk; i++) {
            bool there = sw_is_on_device(locations[i]);
            slots[first + i] = there ? sw_device_slot_of(locations[i]) : SW_DEVICE_NO_SLOT;
            gaps[gap_count] = locations[i] << POSITION_BITS | (first + i);
            gap_count += !there;
            all_have_rows &= sw_has_row(locations[i]);
        }
    }
    gaps[gap_count] = END;
    window->gap_count += gap_count;
    if (!all_have_rows)
        window->has_keys_without_rows = true;
}

sw_status sw_device_window_locate(sw_device_window *window, sw_table *table, const int64_t *keys,
                                  size_t count) {
    *window = (sw_device_window){.table = table, .keys = keys, .count = count};
    size_t gap_room = count + task_count(window);
    char *scratch;
    SW_TRY(sw_table_store_scratch(
        table->store, gap_room * sizeof(uint64_t) + count * sizeof(uint32_t), &scratch));
    window->gaps = (uint64_t *)scratch;
    window->slots = (uint32_t *)(window->gaps + gap_room);
    sw_workers_run(table->context->workers, task_count(window), locate_task, window);
    return SW_OK;
}

/* Returns how many keys, from the first, have found room. */
static size_t list_promotion(sw_device_window *window) {
    sw_promotion *promotion = &window->promotion;
    for (size_t task = 0; task < task_count(window); task++) {
        const int64_t *keys = window->keys + task * TASK_KEYS;
        const uint64_t *gap = window->gaps + task * STRETCH;
        for (const uint64_t *later = gap; *gap != END; gap++) {
            for (; later < gap + AHEAD && *later != END; later++)
                sw_promotion_prefetch(promotion, keys[*later % TASK_KEYS]);
            size_t position = task * TASK_KEYS + *gap % TASK_KEYS;
            sw_location location = *gap >> POSITION_BITS;
            if ((promotion->purpose != SW_TO_PREFETCH || sw_kind_of(location) == SW_CACHED) &&
                !sw_promotion_add(promotion, window->keys[position], location,
                                  &window->slots[position]))
                return position;
            atomic_store_explicit(&window->gap_count, window->gap_count - 1, memory_order_relaxed);
        }
    }
    return window->count;
}

/* The slots that the promotion has taken hold no rows yet, so they are skipped. */
static void use_task(void *argument, size_t task) {
    const sw_device_window *window = argument;
    size_t begin = task * TASK_KEYS;
    sw_device_slots_use(&window->table->device.slots, window->slots + begin,
                        sw_min(window->count - begin, TASK_KEYS),
                        window->promotion.purpose != SW_TO_PREFETCH);
}

sw_status sw_device_window_fill(sw_device_window *window, sw_purpose purpose) {
    sw_table *table = window->table;
    SW_TRY(sw_promotion_begin(&window->promotion, table, purpose, window->gap_count));
    window->count = list_promotion(window);
    sw_workers_run(table->context->workers, task_count(window), use_task, window);
    sw_status status = sw_promotion_send(&window->promotion);
    if (status != SW_OK)
        sw_promotion_end(&window->promotion);
    return status;
}
