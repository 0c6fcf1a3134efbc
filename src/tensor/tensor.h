/* A tensor's life: making, checking and closing it, and what it tells of itself. */
#ifndef SW_TENSOR_TENSOR_H
#define SW_TENSOR_TENSOR_H

#include "tensor/store.h"

/* Refuses a NULL tensor, or one inherited through fork. Neither check needs a lock. */
sw_status sw_tensor_check(const sw_tensor *tensor);
/* The same, and a range that is not within it. */
sw_status sw_tensor_check_range(const sw_tensor *tensor, uint64_t offset, uint64_t size);

/* Keeps the tensor until one more sw_tensor_close. It takes the mutex. */
void sw_tensor_retain(sw_tensor *tensor);

/* Drops a reference, and lets go of the mutex. */
void sw_tensor_let_go(sw_tensor *tensor);

/* Frees a closed tensor that has no room left. */
void sw_tensor_free(sw_tensor *tensor);

/* What a tensor always takes of the host budget. */
uint64_t sw_tensor_fixed_bytes(const sw_tensor *tensor);
/* Its struct, with its chunks and its shape. Its twin follows that. */
size_t sw_tensor_struct_bytes(size_t rank, uint64_t chunk_count);
size_t sw_tensor_twin_bytes(const sw_tensor *tensor, size_t chunk_bytes);

/* From now on, its chunks trade no pages with others. */
void sw_tensor_stop_recycling(sw_tensor *tensor);

#endif
