#include "base/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local sw_failure last;

const char *sw_last_error(void) {
    return last.message;
}

int sw_last_errno(void) {
    return last.error_number;
}

#define TEXT(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *sw_version(void) {
    return VERSION_TEXT(SW_VERSION_MAJOR, SW_VERSION_MINOR, SW_VERSION_PATCH);
}

void sw_error_record(int error_number, const char *format, ...) {
    char message[sizeof last.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last.message, message, strlen(message) + 1);
    last.error_number = error_number;
}

sw_failure sw_failure_save(void) {
    return last;
}

void sw_failure_restore(const sw_failure *failure) {
    last = *failure;
}

sw_text sw_errno_text(int error_number) {
    sw_text result;
    char buffer[sizeof result.text];
    snprintf(result.text, sizeof result.text, "%s",
             strerror_r(error_number, buffer, sizeof buffer));
    return result;
}

sw_text sw_size_text(uint64_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    unsigned unit = 0;
    while (unit < 4 && bytes >> (10 * (unit + 1)) != 0)
        unit++;
    uint64_t scale = UINT64_C(1) << (10 * unit);
    uint64_t tenths = bytes / scale * 10 + (bytes % scale * 10 + scale - 1) / scale;
    sw_text result;
    if (tenths % 10 == 0)
        snprintf(result.text, sizeof result.text, "%" PRIu64 " %s", tenths / 10, units[unit]);
    else
        snprintf(result.text, sizeof result.text, "%" PRIu64 ".%" PRIu64 " %s", tenths / 10,
                 tenths % 10, units[unit]);
    return result;
}

sw_text sw_count_text(uint64_t count) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    sw_text result;
    char *end = result.text;
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *end++ = ',';
        *end++ = digits[i];
    }
    *end = '\0';
    return result;
}
