/* An Ascend NPU as a device, on its default context: the one that torch_npu and MindSpore use too.
 */
#ifndef SW_DEVICE_ASCEND_ASCEND_DEVICE_H
#define SW_DEVICE_ASCEND_ASCEND_DEVICE_H

#include "device/device.h"

sw_status sw_ascend_open(int index, sw_device **device);

/* One line on CANN and its devices. Initialises nothing. */
sw_status sw_ascend_describe(char *detail, size_t size);

/* Makes the device's context current on this thread, and gives the one that was, or NULL. */
sw_status sw_ascend_enter(const sw_device *device, void **previous);

/* Gives the thread its own context back, and returns `status`. CANN cannot take a context from a
 * thread, so one that had none keeps the device's. */
sw_status sw_ascend_leave(const sw_device *device, void *previous, sw_status status);

#endif
