/* A system that runs out of memory and threads. The linker must wrap sw_os_allocate, sw_os_reserve,
 * sw_os_commit and sw_os_thread_start. */
#ifndef TESTS_TABLE_SHORTAGE_H
#define TESTS_TABLE_SHORTAGE_H

#include "base/error.h"
#include "basics.h"
#include "fault.h"

extern fault shortage;

/* One request, for a test's further wrappers. */
sw_status ask_system(void);

/* The shortage ends with the first call that it fails, so a second try must succeed. */
bool met_shortage(sw_status status);

#define PERSIST(call)       \
    if (met_shortage(call)) \
    OK(call)

#endif
