/* The moves that a caller asks for. */
#include "tensor/access/view.h"
#include "tensor/budget/share.h"
#include "tensor/device/access.h"
#include "tensor/device/coherence.h"
#include "tensor/device/twin.h"
#include "tensor/memory/room.h"
#include "tensor/tensor.h"

sw_status sw_tensor_prefetch(sw_tensor *tensor, uint64_t offset, size_t size) {
    SW_TRY(sw_tensor_check_range(tensor, offset, size));
    sw_tensor_store *store = tensor->store;
    sw_tensor_store_lock(store);
    sw_share_seek_more(store);
    if (tensor->chunk_count > 0)
        size = sw_min(size, sw_share_room(store));
    sw_chunks range = sw_chunks_of(tensor, offset, size);
    uint64_t rank = sw_plan_rank_now(store);
    for (uint32_t i = range.first; i < range.end; i++)
        if (!tensor->twin || !tensor->twin->pieces[i].dirty)
            sw_room_want(store, &tensor->chunks[i], rank);
    sw_twin_send_down(tensor, sw_pieces_of(tensor, offset, size));
    sw_room_settle(store);
    sw_tensor_store_unlock(store);
    return SW_OK;
}

static sw_status move_to_cpu(sw_tensor *tensor) {
    sw_hold hold = sw_hold_of(tensor, 0, tensor->bytes, SW_ACCESS_READ);
    SW_TRY(sw_twin_evict(tensor));
    SW_TRY(sw_view_begin(&hold, false));
    sw_view_end(&hold, SW_FETCHED);
    return SW_OK;
}

static sw_status move_to_disk(sw_tensor *tensor) {
    sw_tensor_store *store = tensor->store;
    if (!sw_list_is_empty(&tensor->views))
        return sw_fail(SW_ERROR_STATE, "the tensor is acquired; release it before it is offloaded");
    SW_TRY(sw_twin_evict(tensor));
    if (tensor->chunk_count == 0 && tensor->bytes > 0)
        return sw_fail(
            SW_ERROR_BUDGET,
            "the tensor was given no place on disk when it was made; raise "
            "offload_disk_size, and set neither offload_param nor offload_checkpoint to cpu");
    sw_chunk *end = tensor->chunks + tensor->chunk_count;
    for (sw_chunk *chunk = tensor->chunks; chunk < end; chunk++) {
        chunk->wanted = false;
        chunk->leaving = chunk->has_room && chunk->pins == 0;
        sw_room_set_early(store, chunk, false);
        sw_room_refile(store, chunk);
    }
    sw_room_settle(store);
    bool stuck = false;
    for (sw_chunk *chunk = tensor->chunks; chunk < end; chunk++) {
        while (chunk->leaving)
            sw_tensor_stall(tensor, false);
        stuck |= chunk->place == SW_STUCK;
    }
    return stuck ? sw_room_fail(store, SW_FILE_WRITE) : SW_OK;
}

sw_status sw_tensor_offload(sw_tensor *tensor, sw_tier tier) {
    SW_TRY(sw_tensor_check(tensor));
    if (tier == SW_TIER_DEVICE)
        return sw_tensor_move_to_device(tensor);
    if (tier != SW_TIER_CPU && tier != SW_TIER_DISK)
        return sw_fail(SW_ERROR_ARGUMENT, "`tier` is %d; use an sw_tier", (int)tier);
    sw_tensor_store_lock(tensor->store);
    sw_status status = tier == SW_TIER_CPU ? move_to_cpu(tensor) : move_to_disk(tensor);
    sw_tensor_store_unlock(tensor->store);
    return status;
}
