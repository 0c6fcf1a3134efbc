/* Notes and warnings, sent to the user's callback. */
#ifndef SW_BASE_LOGGER_H
#define SW_BASE_LOGGER_H

#include <stepwell/settings.h>

#include "base/error.h"

/* A zeroed logger drops everything. */
typedef struct sw_logger {
    sw_log_callback callback;
    void *user;
} sw_logger;

void sw_logger_write(const sw_logger *logger, sw_log_level level, const char *format, ...)
    SW_PRINTF(3, 4);

#endif
