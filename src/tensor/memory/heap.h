/* A pairing heap of chunks, with the highest rank on top. It lives in their links, so it never has
 * to find memory. An empty one is NULL. */
#ifndef SW_TENSOR_MEMORY_HEAP_H
#define SW_TENSOR_MEMORY_HEAP_H

#include "tensor/chunk.h"

void sw_heap_insert(sw_chunk **heap, sw_chunk *chunk);
void sw_heap_remove(sw_chunk **heap, sw_chunk *chunk);

#endif
