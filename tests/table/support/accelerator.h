/* The device that a test's first argument names. */
#ifndef TESTS_TABLE_ACCELERATOR_H
#define TESTS_TABLE_ACCELERATOR_H

#include "basics.h"
#include "device/device.h"

extern const char *accelerator_name;
extern sw_device *accelerator;

/* Sets those two. Without an argument it is CUDA. Exits with the status of a skip if it is
 * unavailable. */
void find_accelerator(int argc, char **argv);

/* Whether its arithmetic has the CPU's bits. */
bool accelerator_is_exact(void);

/* The same as `where`, with that device budget. */
setup with_device(setup where, uint64_t bytes);

#endif
