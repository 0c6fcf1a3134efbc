/* Recording a failure for sw_last_error. Nothing here allocates. */
#ifndef SW_BASE_ERROR_H
#define SW_BASE_ERROR_H

#include <stddef.h>
#include <stdint.h>

#include <stepwell/status.h>

#define SW_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* Returns from the enclosing function if `call` fails. */
#define SW_TRY(call)                      \
    do {                                  \
        sw_status sw_try_status = (call); \
        if (sw_try_status != SW_OK)       \
            return sw_try_status;         \
    } while (0)

/* Sets the calling thread's message and errno. The arguments may include sw_last_error(). */
void sw_error_record(int error_number, const char *format, ...) SW_PRINTF(2, 3);

/* Records a message and yields `status`. Macros, so that analysers see which status it is. */
#define sw_fail(status, ...) (sw_error_record(0, __VA_ARGS__), (status))
#define sw_fail_errno(status, error_number, ...) \
    (sw_error_record(error_number, __VA_ARGS__), (status))

/* The calling thread's failure, kept while clean-up that may fail too is done. */
typedef struct sw_failure {
    char message[1024];
    int error_number;
} sw_failure;

sw_failure sw_failure_save(void);
void sw_failure_restore(const sw_failure *failure);

/* Text returned by value, to be used as `sw_size_text(n).text` among a message's arguments. */
typedef struct sw_text {
    char text[96];
} sw_text;

sw_text sw_errno_text(int error_number);
/* "64 MiB", "1.5 GiB". Rounds up, so that a size named as a remedy is enough. */
sw_text sw_size_text(uint64_t bytes);
/* "5,000,000". */
sw_text sw_count_text(uint64_t count);

#endif
