/* The operator libraries, in the order in which they are searched. */
#ifndef SW_DEVICE_ASCEND_LIBRARIES_H
#define SW_DEVICE_ASCEND_LIBRARIES_H

#include "base/os_library.h"
#include "device/ascend/root.h"

typedef struct sw_ascend_library {
    struct sw_ascend_library *next;
    sw_os_library *handle; /* NULL if it is not loaded. */
    bool is_vendors;
    sw_ascend_library_info info;
} sw_ascend_library;

/* Loads those that the environment and config.ini now name, and the built-in ones. One that cannot
 * be loaded is listed with the reason; only a want of memory fails the call. */
sw_status sw_ascend_libraries_load(const sw_ascend_root *root, sw_ascend_library **first);

/* Frees the list. The libraries stay loaded. */
void sw_ascend_libraries_free(sw_ascend_library *first);

/* The first definition, or NULL. */
sw_os_function sw_ascend_libraries_find(const sw_ascend_library *first, const char *symbol);

#endif
