/* Accelerators, whose runtimes are loaded when they are first asked for. */
#ifndef SW_DEVICE_DEVICE_H
#define SW_DEVICE_DEVICE_H

#include <stddef.h>

#include <stepwell/status.h>

/* The kinds of device that this library can drive, on any machine; NULL past the last. */
const char *sw_device_kind_name(size_t index);

/* Starts the runtime of `kind` and describes its devices in one line, cut to fit `size`, which is
 * at least 1. An absent runtime or device is SW_ERROR_UNAVAILABLE, and leaves `detail` empty. */
sw_status sw_device_probe(const char *kind, char *detail, size_t size);

#endif
