/* What the plan means for the device: which replicas leave first, which go down before they have
 * to, and which come up ahead of their use. None of this waits for a copy. */
#ifndef SW_TENSOR_DEVICE_FORECAST_H
#define SW_TENSOR_DEVICE_FORECAST_H

#include "tensor/device/tier.h"

/* Ranks a replica after a use, and starts it on its way down if that is where it will be needed. */
void sw_forecast_after_use(sw_replica *replica);

/* Ranks a tensor's replicas among those pieces anew. */
void sw_forecast_rank(sw_tensor *tensor, sw_chunks pieces);

/* Replicas that rank below this are about to be used. */
uint64_t sw_forecast_horizon(const sw_tensor_device_tier *tier);

/* Starts the dirty replicas that will soon have to make way on their way down. */
void sw_forecast_clean_ahead(sw_tensor_device_tier *tier);

/* Has pieces brought up: now, or once those in their way have gone down. */
void sw_forecast_wish(sw_tensor *tensor, sw_chunks pieces);
void sw_forecast_forget_wish(sw_tensor *tensor);

/* Wants what the next uses on the device will read. The store need have no device tier. */
void sw_forecast_look_ahead(sw_tensor_store *store);

#endif
