#include "tensor/device/replica.h"

#include "tensor/memory/room.h"

uint64_t sw_replica_bytes(const sw_tensor *tensor, sw_chunks pieces) {
    size_t padding = tensor->store->context->device->padding;
    return sw_round_up(sw_pieces_bytes(tensor, pieces) + padding, SW_DEVICE_ALIGNMENT);
}

void sw_replica_clear_spot(sw_spot *spot) {
    while (spot->first != spot->end) {
        sw_replica *victim = SW_MEMBER_OF(spot->first, sw_replica, link);
        spot->first = spot->first->next;
        sw_replica_drop(victim);
    }
}

sw_status sw_replica_place(sw_tensor *tensor, sw_chunks pieces, sw_spot *spot,
                           sw_replica **replica) {
    sw_tensor_device_tier *tier = tensor->store->tier;
    sw_twin *twin = tensor->twin;
    sw_replica_clear_spot(spot);
    sw_device_event *event;
    SW_TRY(sw_device_tier_take_event(tier, tier->reuse, &event));
    sw_replica *made = &twin->replicas[pieces.first];
    *made = (sw_replica){
        .tensor = tensor,
        .slab = spot->slab,
        .data = spot->data,
        .bytes = sw_replica_bytes(tensor, pieces),
        .pieces = pieces,
        .event = event,
        .rank = SW_FIRST_OUT,
        .recency = SW_FIRST_OUT,
    };
    sw_link_insert_before(spot->end, &made->link);
    for (uint32_t i = pieces.first; i < pieces.end; i++)
        twin->pieces[i].replica = made;
    made->slab->taken_bytes += made->bytes;
    tier->arena.turnover += made->bytes;
    sw_replica_touch(made);
    *replica = made;
    return SW_OK;
}

void sw_replica_drop(sw_replica *replica) {
    sw_tensor *tensor = replica->tensor;
    sw_carrier_dequeue(replica, SW_UP);
    sw_carrier_dequeue(replica, SW_DOWN);
    for (uint32_t i = replica->pieces.first; i < replica->pieces.end; i++)
        tensor->twin->pieces[i] = (sw_twin_piece){0};
    sw_link_remove(&replica->link);
    sw_device_tier_return_event(tensor->store->tier, replica->event);
    replica->slab->taken_bytes -= replica->bytes;
    replica->slab = NULL;
}

void sw_replica_set(sw_replica *replica, uint32_t number, bool valid, bool dirty) {
    sw_twin_piece *piece = &replica->tensor->twin->pieces[number];
    replica->valid_pieces += (uint32_t)(valid - piece->valid);
    replica->dirty_pieces += (uint32_t)(dirty - piece->dirty);
    piece->valid = valid;
    piece->dirty = dirty;
    piece->wanted = false;
}

/* Its bytes need not be written to disk any more. Only a change of all of it rules out that
 * another thread is about to read some. */
static void outdate_chunk(sw_tensor *tensor, uint32_t number, uint64_t offset, uint64_t size) {
    if (number >= tensor->chunk_count || sw_piece_offset(tensor, number) < offset ||
        sw_piece_offset(tensor, number + 1) > offset + size)
        return;
    sw_chunk *chunk = &tensor->chunks[number];
    if (!chunk->dirty || chunk->pins > 0 || sw_chunk_is_moving(chunk))
        return;
    /* A write that failed may have spoilt what is there. */
    if (chunk->has_slot)
        sw_swap_return(sw_disk_slots_space_of(&tensor->store->disk_slots, chunk), chunk->slot);
    chunk->dirty = chunk->has_slot = false;
    sw_room_refile(tensor->store, chunk);
}

void sw_replica_change(sw_replica *replica, uint64_t offset, uint64_t size) {
    sw_tensor *tensor = replica->tensor;
    sw_chunks pieces = sw_pieces_of(tensor, offset, size);
    tensor->contents_id = 0;
    for (uint32_t i = pieces.first; i < pieces.end; i++) {
        if (!tensor->twin->pieces[i].dirty && tensor->twin->host_readers == 0)
            outdate_chunk(tensor, i, offset, size);
        sw_replica_set(replica, i, true, true);
        tensor->twin->pieces[i].touched = true;
    }
}

void sw_replica_want(sw_replica *replica, sw_chunks pieces) {
    if (sw_replica_is_all_valid(replica))
        return;
    bool any = false;
    pieces = sw_pieces_in_both(pieces, replica->pieces);
    for (uint32_t i = pieces.first; i < pieces.end; i++) {
        sw_twin_piece *piece = &replica->tensor->twin->pieces[i];
        piece->wanted = !piece->valid && !piece->loading;
        any |= piece->wanted;
    }
    if (any)
        sw_carrier_enqueue(replica, SW_UP);
}

void sw_replica_touch(sw_replica *replica) {
    replica->used_at = replica->slab->used_at = replica->tensor->store->tier->arena.turnover;
    replica->slab->ended_steps = 0;
}

void sw_replica_settle(sw_replica *replica) {
    sw_tensor_store *store = replica->tensor->store;
    if (replica->dirty_pieces == 0)
        sw_carrier_dequeue(replica, SW_DOWN);
    if (replica->leaving && sw_replica_is_ready(replica))
        sw_replica_drop(replica);
    else if (replica->leaving && replica->pins == 0 && replica->dirty_pieces > 0)
        sw_carrier_enqueue(replica, SW_DOWN);
    pthread_cond_broadcast(&store->changed);
}
