/* A context: one budget each for host memory, disk and perhaps a device, shared by any number of
 * tables and tensors. */
#ifndef STEPWELL_CONTEXT_H
#define STEPWELL_CONTEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/settings.h>
#include <stepwell/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sw_context sw_context;

/* Makes a context, which the caller closes. With NULL `settings`, the environment and the defaults
 * decide. Starts the I/O engine, opens any device, which can take seconds, and makes a nameless
 * swap file in `offload_path` unless the disk budget is 0. A budget is a ceiling: memory and disk
 * are taken as they are needed. */
SW_API sw_status sw_context_create(const sw_settings *settings, sw_context **context);

/* Gives up the handle. The context's memory, threads and swap file go when all that was made from
 * it is closed too. NULL is ignored. */
SW_API void sw_context_close(sw_context *context);

/* The value in force for a setting, as text that sw_settings_set accepts; sizes are in bytes. The
 * string belongs to the context and lasts as long as its handle. */
SW_API sw_status sw_context_get_setting(sw_context *context, const char *name, const char **value);

typedef struct sw_context_stats {
    size_t size;                /* Set by the caller to sizeof(sw_context_stats). */
    uint64_t host_budget_bytes; /* offload_cpu_size times cpu_ratio. */
    uint64_t host_bytes;        /* Rows, tensors, indexes and buffers. */
    uint64_t host_peak_bytes;
    uint64_t disk_budget_bytes;
    uint64_t disk_bytes;
    uint64_t disk_peak_bytes;
    uint64_t bytes_read; /* These four count swap, checkpoints and sw_io alike. */
    uint64_t bytes_written;
    uint64_t reads; /* Requests given to the I/O engine. */
    uint64_t writes;
    double stall_seconds;  /* How long callers have waited for the disk, and for copies to and from
                              the device. */
    const char *io_engine; /* "io_uring", "libaio", "threads", "plugin" or "blocking"; static. */
    const char *isa;       /* "scalar", "avx2", "avx512" or "neon"; static. */
    bool direct_io;        /* Whether there is a swap file, and it bypasses the page cache. */

    uint64_t tensor_bytes; /* Of all open tensors, wherever they are. */
    /* Uses of tensors that the planner foresaw, and that it did not. */
    uint64_t planned_uses;
    uint64_t unplanned_uses;
    /* The parts of stall_seconds spent on tensors of each role. */
    double parameter_stall_seconds;
    double gradient_stall_seconds;
    double optimizer_state_stall_seconds;
    double activation_stall_seconds;
    /* The part, whatever the role, in which a tensor waited for others to leave memory. */
    double room_stall_seconds;

    /* All 0 without a device. */
    uint64_t device_budget_bytes;
    uint64_t device_bytes; /* Rows, tensors and buffers. */
    uint64_t device_peak_bytes;
    uint64_t bytes_to_device;
    uint64_t bytes_from_device;
    double device_stall_seconds; /* The part of stall_seconds spent on those copies. */
} sw_context_stats;

/* Reads the context's counters. Does not wait for calls in progress. */
SW_API sw_status sw_context_get_stats(sw_context *context, sw_context_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
