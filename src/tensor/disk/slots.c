#include "tensor/disk/slots.h"

enum {
    LEAST_SLOT_LOG2 = 12
};

static unsigned size_number(size_t bytes) {
    return sw_ceil_log2(bytes) - LEAST_SLOT_LOG2;
}

static uint64_t slots_for(const sw_tensor *tensor, unsigned number) {
    if (!tensor || tensor->chunk_count == 0)
        return 0;
    size_t tail = tensor->mapped_bytes % tensor->chunk_bytes;
    uint64_t whole = tensor->mapped_bytes / tensor->chunk_bytes;
    return (size_number(tensor->chunk_bytes) == number ? whole : 0) +
           (tail > 0 && size_number(tail) == number);
}

static void set_promised(sw_disk_slots *disk_slots, unsigned number, uint64_t count) {
    sw_swap *space = &disk_slots->spaces[number];
    disk_slots->promised[number] = count;
    space->most_extents = sw_max(space->most_extents, count);
    space->withheld = space->most_extents - count;
}

void sw_disk_slots_init(sw_disk_slots *disk_slots, sw_context *context) {
    const char *folder =
        context->tensor_folder[0] ? context->tensor_folder : context->config->offload_path;
    for (unsigned number = 0; number < SW_SLOT_SIZES; number++)
        disk_slots->spaces[number] = (sw_swap){
            .disk = &context->disk,
            .host = &context->host,
            .folder = folder,
            .extent_bytes = (size_t)1 << (LEAST_SLOT_LOG2 + number),
        };
}

void sw_disk_slots_destroy(sw_disk_slots *disk_slots) {
    for (unsigned number = 0; number < SW_SLOT_SIZES; number++)
        sw_swap_destroy(&disk_slots->spaces[number]);
}

uint64_t sw_disk_slots_host_cost(const sw_disk_slots *disk_slots, const sw_tensor *newcomer) {
    uint64_t bytes = 0;
    for (unsigned number = 0; number < SW_SLOT_SIZES; number++) {
        uint64_t promised = disk_slots->promised[number] + slots_for(newcomer, number);
        uint64_t slots = sw_max(promised, disk_slots->spaces[number].most_extents);
        bytes += slots > 0 ? sw_swap_footprint(slots) : 0;
    }
    return bytes;
}

uint64_t sw_disk_slots_disk_cost(const sw_disk_slots *disk_slots, const sw_tensor *newcomer) {
    uint64_t bytes = 0;
    for (unsigned number = 0; number < SW_SLOT_SIZES; number++) {
        const sw_swap *space = &disk_slots->spaces[number];
        uint64_t promised = disk_slots->promised[number] + slots_for(newcomer, number);
        bytes += sw_max(promised, space->in_use + space->spares) * space->extent_bytes;
    }
    return bytes;
}

uint64_t sw_disk_slots_disk_for(uint64_t bytes, size_t chunk_bytes) {
    size_t tail = bytes % chunk_bytes;
    return bytes - tail + (tail > 0 ? UINT64_C(1) << sw_ceil_log2(tail) : 0);
}

uint64_t sw_disk_slots_host_for(uint64_t count, size_t chunk_bytes) {
    return sw_swap_footprint(count) + size_number(chunk_bytes) * sw_swap_footprint(1);
}

void sw_disk_slots_promise(sw_disk_slots *disk_slots, const sw_tensor *tensor) {
    for (unsigned number = 0; number < SW_SLOT_SIZES; number++)
        set_promised(disk_slots, number, disk_slots->promised[number] + slots_for(tensor, number));
}

void sw_disk_slots_give_up(sw_disk_slots *disk_slots, const sw_tensor *tensor) {
    for (unsigned number = 0; number < SW_SLOT_SIZES; number++)
        set_promised(disk_slots, number, disk_slots->promised[number] - slots_for(tensor, number));
}

void sw_disk_slots_trim(sw_disk_slots *disk_slots, bool all) {
    for (sw_swap *space = disk_slots->spaces; space < disk_slots->spaces + SW_SLOT_SIZES; space++) {
        if (all)
            sw_swap_trim_to(space, 0);
        else
            sw_swap_trim(space);
    }
}

sw_swap *sw_disk_slots_space_of(sw_disk_slots *disk_slots, const sw_chunk *chunk) {
    return &disk_slots->spaces[size_number(sw_chunk_size(chunk))];
}
