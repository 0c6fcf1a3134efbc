/* Why a range has no place on the device, and a budget under which it would. */
#ifndef SW_TENSOR_DEVICE_REFUSAL_H
#define SW_TENSOR_DEVICE_REFUSAL_H

#include "tensor/device/deck.h"

/* SW_ERROR_SYSTEM if the device itself has had too little, and otherwise SW_ERROR_BUDGET. */
sw_status sw_refuse_replica(const sw_tensor *tensor, sw_chunks pieces);

#endif
