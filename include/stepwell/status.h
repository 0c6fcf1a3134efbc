/* Statuses, error messages and the library's version. */
#ifndef STEPWELL_STATUS_H
#define STEPWELL_STATUS_H

/* Of these headers. sw_version gives that of the library in use, which may be a later one. */
#define SW_VERSION_MAJOR 1
#define SW_VERSION_MINOR 0
#define SW_VERSION_PATCH 0

#define SW_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add statuses; any but SW_OK is a failure. */
typedef enum sw_status {
    SW_OK = 0,
    SW_ERROR_ARGUMENT = 1,    /* A bad argument or setting. Nothing changed. */
    SW_ERROR_BUDGET = 2,      /* A budget is spent. Nothing changed, unless the call says so. */
    SW_ERROR_IO = 3,          /* A read or write failed, or the disk is full. */
    SW_ERROR_CORRUPT = 4,     /* Stored bytes are damaged, or of another format. */
    SW_ERROR_SYSTEM = 5,      /* The system or a device refused memory or a thread. */
    SW_ERROR_UNAVAILABLE = 6, /* This machine or release lacks the engine, device or format. */
    SW_ERROR_STATE = 7,       /* The handle cannot be used now, as in a forked child. */
    SW_ERROR_DEVICE = 8,      /* An accelerator's runtime reported a failure. */
    SW_ERROR_CANCELLED = 9,   /* A progress callback asked to stop. */
} sw_status;

/* The message of the calling thread's latest failure: the step, the value or path, and the remedy.
 * It stays valid until that thread's next call into the library. Never NULL. */
SW_API const char *sw_last_error(void);

/* The errno behind the calling thread's latest failure, or 0 if the system had no part in it. */
SW_API int sw_last_errno(void);

/* The library's version as "MAJOR.MINOR.PATCH". The string is static. */
SW_API const char *sw_version(void);

#ifdef __cplusplus
}
#endif

#endif
