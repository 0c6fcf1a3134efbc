/* The chunks' places on disk.
 *
 * Each is promised one when its tensor is made, and takes a slot when it is first written. Slots
 * come in powers of two, each size in a swap space of its own, so that a promise can always be
 * kept. */
#ifndef SW_TENSOR_HOMES_H
#define SW_TENSOR_HOMES_H

#include "context/context.h"
#include "tensor/chunk.h"

/* From a page of 4 KiB to the largest chunk. */
enum {
    SW_SLOT_SIZES = 15
};

typedef struct sw_homes {
    sw_swap spaces[SW_SLOT_SIZES];
    uint64_t promised[SW_SLOT_SIZES];
} sw_homes;

void sw_homes_init(sw_homes *homes, sw_context *context);
void sw_homes_destroy(sw_homes *homes);

/* What the homes may take of each budget, with those of `newcomer` unless it is NULL. */
uint64_t sw_homes_host_cost(const sw_homes *homes, const sw_tensor *newcomer);
uint64_t sw_homes_disk_cost(const sw_homes *homes, const sw_tensor *newcomer);

/* The disk that a tensor of that many bytes, in whole pages, takes in chunks of that size. */
uint64_t sw_homes_disk_for(uint64_t bytes, size_t chunk_bytes);
/* At most the memory that keeps track of that many homes. */
uint64_t sw_homes_host_for(uint64_t count, size_t chunk_bytes);

void sw_homes_promise(sw_homes *homes, const sw_tensor *tensor);
/* The tensor must have returned its slots. */
void sw_homes_give_up(sw_homes *homes, const sw_tensor *tensor);

/* Gives unused slots back to the file system: all of them, or else the surplus. */
void sw_homes_trim(sw_homes *homes, bool all);

sw_swap *sw_homes_space_of(sw_homes *homes, const sw_chunk *chunk);

#endif
