#include "base/logger.h"

#include <stdarg.h>
#include <stdio.h>

void sw_logger_write(const sw_logger *logger, sw_log_level level, const char *format, ...) {
    if (!logger->callback)
        return;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    logger->callback(logger->user, level, message);
}
