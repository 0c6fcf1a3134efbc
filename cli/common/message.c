#include "common/message.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"

bool can_erase_line(void) {
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
}

static void print_line(const char *kind, const char *message) {
    char shown[ESCAPE_GROWTH * MESSAGE_BYTES];
    escape_controls(message, shown);
    fprintf(stderr, "%sstepwell: %s%s\n", can_erase_line() ? ERASE_LINE : "", kind, shown);
}

static PRINTF_LIKE(2, 0) void print_formatted(const char *kind, const char *format,
                                              va_list arguments) {
    char message[MESSAGE_BYTES];
    vsnprintf(message, sizeof message, format, arguments);
    print_line(kind, message);
}

void print_problem(const problem *why) {
    print_line("", why->message);
}

void print_warning(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_formatted("warning: ", format, arguments);
    va_end(arguments);
}

void print_notice(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_formatted("", format, arguments);
    va_end(arguments);
}
