/* A replica's life, and the states of its pieces. None of this waits. */
#ifndef SW_TENSOR_DEVICE_REPLICA_H
#define SW_TENSOR_DEVICE_REPLICA_H

#include "tensor/device/tier.h"

/* What a replica of those pieces takes. */
uint64_t sw_replica_bytes(const sw_tensor *tensor, sw_chunks pieces);

/* Drops the replicas in a spot, which must be ready. */
void sw_replica_clear_spot(sw_spot *spot);

/* Makes one with no valid piece, in a spot that is ready. */
sw_status sw_replica_place(sw_tensor *tensor, sw_chunks pieces, sw_spot *spot,
                           sw_replica **replica);

/* It must be neither pinned nor busy. What is dirty is lost. */
void sw_replica_drop(sw_replica *replica);

void sw_replica_set(sw_replica *replica, uint32_t number, bool valid, bool dirty);

/* Notes that the device may have changed a range, of which every piece is valid or replaced. */
void sw_replica_change(sw_replica *replica, uint64_t offset, uint64_t size);

/* Has the carrier bring up those of the pieces that it lacks. */
void sw_replica_want(sw_replica *replica, sw_chunks pieces);

/* Notes a use, for telling what has long had none. */
void sw_replica_touch(sw_replica *replica);

/* Follows the end of a pin or of being busy: a replica that is to leave goes, or starts to. */
void sw_replica_settle(sw_replica *replica);

#endif
