/* What the machine and the environment give this process. */
#ifndef SW_BASE_OS_MACHINE_H
#define SW_BASE_OS_MACHINE_H

#include <stddef.h>
#include <stdint.h>

#include <stepwell/status.h>

/* Below, `root` is the folder that holds proc and sys. */
#define SW_THIS_MACHINE ""

/* The bytes that the process can take without swapping or passing a limit: its own, or that of its
 * control group or of any ancestor that it can see. Page cache counts as available. */
uint64_t sw_os_available_memory(const char *root);

/* The CPUs in the affinity mask, or the tightest control-group quota rounded up; at least 1. */
uint64_t sw_os_usable_cpus(const char *root);

/* The bytes that an ordinary user may still write under `path`, or under its nearest ancestor that
 * exists. 0 if none can be examined. */
uint64_t sw_os_free_space(const char *path);

/* An environment variable's value, or NULL if it is unset or empty. */
const char *sw_os_variable(const char *name);

/* The whole environment, as "NAME=value" entries; NULL past the last. */
const char *sw_os_environment_entry(size_t index);

/* Reads at most `capacity` bytes from the start of a file or pipe. `what` is for the message. */
sw_status sw_os_read_start(const char *what, const char *path, char *bytes, size_t capacity,
                           size_t *length);

#endif
