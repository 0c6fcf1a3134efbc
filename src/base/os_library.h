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

/* The same, for a library that names functions which it may never call, and which may be absent. */
sw_status sw_os_library_load_lazily(const char *name, sw_os_library **library);

/* The library of this name that the process already has, however it came by it; or NULL. */
sw_os_library *sw_os_library_if_loaded(const char *name);

/* NULL if the library lacks the function, and so do the libraries that it depends on. */
sw_os_function sw_os_library_find(sw_os_library *library, const char *name);

/* The file that was loaded. The string lasts as long as the process. */
const char *sw_os_library_path(sw_os_library *library);

/* A function of the program, or of a library that it is linked with or preloads; or NULL. */
sw_os_function sw_os_function_find(const char *name);

/* The file that defines a function, spelled as by sw_os_library_path. */
const char *sw_os_function_path(sw_os_function function);

#endif
