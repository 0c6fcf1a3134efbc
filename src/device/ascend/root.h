/* Where CANN is installed. */
#ifndef SW_DEVICE_ASCEND_ROOT_H
#define SW_DEVICE_ASCEND_ROOT_H

#include <stdbool.h>

#include <stepwell/ascend.h>

#include "base/error.h"

#define SW_ACL_LIBRARY "libascendcl.so"

typedef struct sw_ascend_path {
    char text[SW_ASCEND_PATH_BYTES];
} sw_ascend_path;

typedef struct sw_ascend_root {
    sw_ascend_path folder;
    sw_ascend_path libraries; /* The folder of SW_ACL_LIBRARY. */
    const char *source;       /* As in sw_ascend_info. */
} sw_ascend_root;

/* A path that is too long comes out empty, and so names no file. */
sw_ascend_path sw_ascend_path_of(const char *format, ...) SW_PRINTF(1, 2);
bool sw_ascend_path_exists(const char *path);

/* Loads SW_ACL_LIBRARY. A failure is SW_ERROR_UNAVAILABLE, and names the paths tried. */
sw_status sw_ascend_root_find(sw_ascend_root *root);

#endif
