/* Stands between the library and each device that it opens, but not the test's own: asks the fuse
 * before each operation, and counts what the library holds there. */
#ifndef TESTS_FAULTS_DEVICE_H
#define TESTS_FAULTS_DEVICE_H

#include <stddef.h>

#define DEVICE_IS_FULL "has no room"
#define DEVICE_IS_FAULTY "the device is faulty"

/* Allocations, pinned ranges, streams and events. */
size_t device_holdings(void);

#endif
