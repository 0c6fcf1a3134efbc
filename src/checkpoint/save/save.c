#include "checkpoint/save/save.h"

#include <stdlib.h>

#include "base/os_memory.h"
#include "checkpoint/load/load.h"
#include "tensor/access/copy.h"

#define POURED_BYTES (4 * SW_MIB)

uint64_t sw_item_work(const sw_item *item) {
    if (!item->table)
        return item->bytes;
    return sw_snapshot_count(item->table).rows * item->table->spec.format.row_bytes;
}

sw_status sw_item_pour(const sw_save *save, const sw_item *item, sw_sink sink) {
    if (item->origin)
        return sw_load_array(save->job, item->origin, item->stored, save->pouring, sink);
    if (item->tensor)
        return sw_tensor_pour(item->tensor, sw_meter_take, &(sw_meter){save->job, sink});
    for (uint64_t done = 0; done < item->bytes; done += POURED_BYTES) {
        size_t size = sw_min(item->bytes - done, POURED_BYTES);
        SW_TRY(sink.take(sink.user, (const char *)item->data + done, size));
        SW_TRY(sw_job_advance(save->job, size));
    }
    return SW_OK;
}

static int compare_addresses(const void *left, const void *right) {
    uintptr_t a = (uintptr_t) * (sw_fair_lock *const *)left;
    uintptr_t b = (uintptr_t) * (sw_fair_lock *const *)right;
    return (a > b) - (a < b);
}

/* Turns are taken in order of address, so that two saves never wait for each other. */
sw_status sw_save_begin(sw_save *save, sw_fair_lock ***held) {
    sw_fair_lock **turns = *held = sw_os_allocate((save->count + 1) * sizeof(sw_fair_lock *));
    if (!turns)
        return SW_ERROR_SYSTEM;
    size_t count = 0;
    bool pours = false;
    for (size_t i = 0; i < save->count; i++) {
        if (save->items[i].table)
            turns[count++] = &save->items[i].table->turn;
        if (save->items[i].tensor)
            turns[count++] = &save->items[i].tensor->turn;
        pours |= save->items[i].origin != NULL;
    }
    qsort(turns, count, sizeof(sw_fair_lock *), compare_addresses);
    for (size_t i = 0; i < count; i++)
        if (turns[i] != turns[i + 1])
            sw_fair_lock_acquire(turns[i]);

    save->memory = save->job->memory;
    save->pouring = sw_buffer_take(&save->memory, pours ? save->memory.bytes / 2 : 0);
    return SW_OK;
}

void sw_save_end(sw_fair_lock **held) {
    for (size_t i = 0; held[i]; i++)
        if (held[i] != held[i + 1])
            sw_fair_lock_release(held[i]);
    sw_os_free(held);
}
