/* The chunks' slots on disk.
 *
 * Each is promised one when its tensor is made, and takes it when it is first written. Slots
 * come in powers of two, each size in a swap space of its own, so that a promise can always be
 * kept. */
#ifndef SW_TENSOR_DISK_SLOTS_H
#define SW_TENSOR_DISK_SLOTS_H

#include "context/context.h"
#include "tensor/chunk.h"

/* From a page of 4 KiB to the largest chunk. */
enum {
    SW_SLOT_SIZES = 15
};

typedef struct sw_disk_slots {
    sw_swap spaces[SW_SLOT_SIZES];
    uint64_t promised[SW_SLOT_SIZES];
} sw_disk_slots;

void sw_disk_slots_init(sw_disk_slots *disk_slots, sw_context *context);
void sw_disk_slots_destroy(sw_disk_slots *disk_slots);

/* What the disk slots may take of each budget, with those of `newcomer` unless it is NULL. */
uint64_t sw_disk_slots_host_cost(const sw_disk_slots *disk_slots, const sw_tensor *newcomer);
uint64_t sw_disk_slots_disk_cost(const sw_disk_slots *disk_slots, const sw_tensor *newcomer);

/* The disk that a tensor of that many bytes, in whole pages, takes in chunks of that size. */
uint64_t sw_disk_slots_disk_for(uint64_t bytes, size_t chunk_bytes);
/* At most the memory that keeps track of that many disk slots. */
uint64_t sw_disk_slots_host_for(uint64_t count, size_t chunk_bytes);

void sw_disk_slots_promise(sw_disk_slots *disk_slots, const sw_tensor *tensor);
/* The tensor must have returned its slots. */
void sw_disk_slots_give_up(sw_disk_slots *disk_slots, const sw_tensor *tensor);

/* Gives unused slots back to the file system: all of them, or else the surplus. */
void sw_disk_slots_trim(sw_disk_slots *disk_slots, bool all);

sw_swap *sw_disk_slots_space_of(sw_disk_slots *disk_slots, const sw_chunk *chunk);

#endif
