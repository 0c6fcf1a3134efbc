#include "tensor/homes.h"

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

static void set_promised(sw_homes *homes, unsigned number, uint64_t count) {
    sw_swap *space = &homes->spaces[number];
    homes->promised[number] = count;
    space->most_extents = sw_max(space->most_extents, count);
    space->withheld = space->most_extents - count;
}

void sw_homes_init(sw_homes *homes, sw_context *context) {
    const char *folder =
        context->tensor_folder[0] ? context->tensor_folder : context->config->offload_path;
    for (unsigned number = 0; number < SW_SLOT_SIZES; number++)
        homes->spaces[number] = (sw_swap){
            .disk = &context->disk,
            .host = &context->host,
            .folder = folder,
            .extent_bytes = (size_t)1 << (LEAST_SLOT_LOG2 + number),
        };
}

void sw_homes_destroy(sw_homes *homes) {
    for (unsigned number = 0; number < SW_SLOT_SIZES; number++)
        sw_swap_destroy(&homes->spaces[number]);
}

uint64_t sw_homes_host_cost(const sw_homes *homes, const sw_tensor *newcomer) {
    uint64_t bytes = 0;
    for (unsigned number = 0; number < SW_SLOT_SIZES; number++) {
        uint64_t promised = homes->promised[number] + slots_for(newcomer, number);
        uint64_t slots = sw_max(promised, homes->spaces[number].most_extents);
        bytes += slots > 0 ? sw_swap_footprint(slots) : 0;
    }
    return bytes;
}

uint64_t sw_homes_disk_cost(const sw_homes *homes, const sw_tensor *newcomer) {
    uint64_t bytes = 0;
    for (unsigned number = 0; number < SW_SLOT_SIZES; number++) {
        const sw_swap *space = &homes->spaces[number];
        uint64_t promised = homes->promised[number] + slots_for(newcomer, number);
        bytes += sw_max(promised, space->in_use + space->spares) * space->extent_bytes;
    }
    return bytes;
}

uint64_t sw_homes_disk_for(uint64_t bytes, size_t chunk_bytes) {
    size_t tail = bytes % chunk_bytes;
    return bytes - tail + (tail > 0 ? UINT64_C(1) << sw_ceil_log2(tail) : 0);
}

uint64_t sw_homes_host_for(uint64_t count, size_t chunk_bytes) {
    return sw_swap_footprint(count) + size_number(chunk_bytes) * sw_swap_footprint(1);
}

void sw_homes_promise(sw_homes *homes, const sw_tensor *tensor) {
    for (unsigned number = 0; number < SW_SLOT_SIZES; number++)
        set_promised(homes, number, homes->promised[number] + slots_for(tensor, number));
}

void sw_homes_give_up(sw_homes *homes, const sw_tensor *tensor) {
    for (unsigned number = 0; number < SW_SLOT_SIZES; number++)
        set_promised(homes, number, homes->promised[number] - slots_for(tensor, number));
}

void sw_homes_trim(sw_homes *homes, bool all) {
    for (sw_swap *space = homes->spaces; space < homes->spaces + SW_SLOT_SIZES; space++) {
        if (all)
            sw_swap_trim_to(space, 0);
        else
            sw_swap_trim(space);
    }
}

sw_swap *sw_homes_space_of(sw_homes *homes, const sw_chunk *chunk) {
    return &homes->spaces[size_number(sw_chunk_size(chunk))];
}
