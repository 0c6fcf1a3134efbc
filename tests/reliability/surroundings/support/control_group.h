/* A container's limit on memory. */
#ifndef TESTS_SURROUNDINGS_CONTROL_GROUP_H
#define TESTS_SURROUNDINGS_CONTROL_GROUP_H

#include <stdint.h>

/* Runs `body` in a child process, in a new control group with that much memory and no swap, and
 * removes the group. The child must succeed.
 *
 * The group is made inside this process's own, whose limits so stay in force. Version 2 gives
 * memory limits only to the children of the root or of a group without processes;
 * STEPWELL_TEST_CGROUP may name the folder of such a group. */
void run_with_memory_limit(uint64_t bytes, void (*body)(void));

#endif
