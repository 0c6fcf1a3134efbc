/* The calls of stepwell/device.h for tensors. */
#ifndef SW_TENSOR_DEVICE_ACCESS_H
#define SW_TENSOR_DEVICE_ACCESS_H

#include "tensor/chunk.h"

/* Serves sw_tensor_offload. It takes the mutex. */
sw_status sw_tensor_move_to_device(sw_tensor *tensor);

#endif
