/* The settings in force: every source merged, and every default read from the machine. */
#ifndef SW_CONFIG_CONFIG_H
#define SW_CONFIG_CONFIG_H

#include <stdbool.h>
#include <stdint.h>

#include <stepwell/settings.h>

#include "base/logger.h"
#include "base/numbers.h"

#define SW_LEAST_HOST_BUDGET SW_MIB
#define SW_DEFAULT_QUEUE_DEPTH 256

/* A setting's field has the setting's name. */
typedef struct sw_config {
    uint64_t offload_cpu_size;
    double cpu_ratio;
    uint64_t offload_disk_size; /* 0: rows never leave memory. */
    const char *offload_path;
    uint64_t host_mem_block_size; /* A multiple of 4 KiB, from 16 KiB to host_budget / 16. */
    bool enable_aio;
    uint64_t aio_block_size; /* A multiple of 4 KiB, at most 1 GiB. */
    uint64_t aio_queue_depth;
    bool auto_offload;
    const char *offload_param; /* "cpu", "disk" or empty. */
    const char *offload_checkpoint;
    bool cpu_size_configured;
    const char *aio_engine;
    const char *aio_plugin; /* Empty if there is none. */
    const char *device;     /* "none", or "KIND:N". */
    double hbm_ratio;
    uint64_t device_mem_size; /* 0 until the device has told its free memory, unless it was set. */
    bool enable_pinned_mem;
    uint64_t threads;

    uint64_t host_budget; /* offload_cpu_size times cpu_ratio; at least SW_LEAST_HOST_BUDGET. */
    bool path_configured; /* Whether the user chose offload_path. */
    const char *isa;      /* STEPWELL_ISA, or NULL. */
    char device_text[16]; /* Behind `device`, while that is being decided. */
    sw_logger logger;
} sw_config;

/* `settings` may be NULL. The result shares nothing with it. */
sw_status sw_config_create(const sw_settings *settings, sw_config **config);
void sw_config_close(sw_config *config);

/* A setting's value as text, which lasts as long as `config`. */
sw_status sw_config_text(const sw_config *config, const char *name, const char **value);

/* Gives device_mem_size the value that the device's free memory has decided. */
sw_status sw_config_set_device_budget(sw_config *config, uint64_t bytes);

/* Small enough that hundreds of tables can each hold some blocks. */
static inline uint64_t sw_default_block_size(uint64_t host_budget) {
    return sw_clamp(sw_floor_power_of_two(host_budget / 1024), 32 * SW_KIB, 256 * SW_KIB);
}

#endif
