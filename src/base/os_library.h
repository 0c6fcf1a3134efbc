/* Shared libraries that are loaded at run time, because not every machine has them. */
#ifndef SW_BASE_OS_LIBRARY_H
#define SW_BASE_OS_LIBRARY_H

#include <stepwell/status.h>

typedef struct sw_os_library sw_os_library;

/* To be cast to the function's real type. */
typedef void (*sw_os_function)(void);

/* Loads an absolute path, or a bare file name that the system's loader finds; never a file that is
 * found through the current folder. A failure is SW_ERROR_UNAVAILABLE, with the loader's message.
 *
 * The library stays for the life of the process, since drivers leave threads and exit handlers
 * behind. Loading it again gives the same handle. */
sw_status sw_os_library_load(const char *name, sw_os_library **library);

/* NULL if the library lacks the function. */
sw_os_function sw_os_library_find(sw_os_library *library, const char *name);

/* The file that was loaded. The string lasts as long as the process. */
const char *sw_os_library_path(sw_os_library *library);

#endif
