/* Why a range has no place on the device, and a budget under which it would. */
#ifndef SW_TENSOR_DEVICE_REMEDY_H
#define SW_TENSOR_DEVICE_REMEDY_H

#include "tensor/device/tier.h"

/* SW_ERROR_SYSTEM if the device itself has had too little, and otherwise SW_ERROR_BUDGET. */
sw_status sw_remedy_refuse_replica(const sw_tensor *tensor, sw_chunks pieces);

#endif
