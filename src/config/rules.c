#include "config/rules.h"

#include "base/os_machine.h"
#include "config/value.h"

#define LEAST_HOST_BLOCK (16 * SW_KIB)
#define LEAST_HOST_BLOCKS 16

/* Launchers such as torchrun tell in LOCAL_WORLD_SIZE how many ranks share the machine. */
static sw_status share_of_rank(uint64_t whole, uint64_t *share) {
    const char *text = sw_os_variable("LOCAL_WORLD_SIZE");
    uint64_t ranks = 1;
    if (text && (!sw_parse_integer(text, &ranks) || ranks == 0))
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the environment variable LOCAL_WORLD_SIZE is \"%.64s\"; set it to the "
                       "number of processes that share this machine, or unset it",
                       text);
    *share = sw_min(whole / ranks, SW_LARGEST_SIZE);
    return SW_OK;
}

sw_status sw_derive_cpu_size(sw_config *config) {
    uint64_t share;
    SW_TRY(share_of_rank(sw_os_available_memory(SW_THIS_MACHINE) / 2, &share));
    config->offload_cpu_size = sw_max(share, SW_LEAST_HOST_BUDGET);
    return SW_OK;
}

sw_status sw_derive_path(sw_config *config) {
    const char *temporary = sw_os_variable("TMPDIR");
    config->offload_path = temporary ? temporary : "/var/tmp";
    return SW_OK;
}

sw_status sw_derive_disk_size(sw_config *config) {
    return share_of_rank(sw_os_free_space(config->offload_path) / 5 * 2,
                         &config->offload_disk_size);
}

sw_status sw_derive_host_block_size(sw_config *config) {
    config->host_mem_block_size = sw_default_block_size(config->host_budget);
    return SW_OK;
}

sw_status sw_derive_threads(sw_config *config) {
    config->threads = sw_min(sw_os_usable_cpus(SW_THIS_MACHINE), SW_MOST_THREADS);
    return SW_OK;
}

sw_status sw_settle_cpu_size(sw_config *config, bool given) {
    config->cpu_size_configured = given;
    return SW_OK;
}

/* No error, since the data may never grow so far. */
static void warn_if_memory_is_short(const sw_config *config) {
    uint64_t available = sw_os_available_memory(SW_THIS_MACHINE);
    if (config->host_budget > available)
        sw_logger_write(&config->logger, SW_LOG_WARNING,
                        "the host budget is %s, and only %s of memory is available, so the process "
                        "may run out of memory before anything goes to disk; lower "
                        "offload_cpu_size, or leave it unset",
                        sw_size_text(config->host_budget).text, sw_size_text(available).text);
}

sw_status sw_settle_host_budget(sw_config *config, bool given) {
    (void)given;
    uint64_t size = config->offload_cpu_size;
    config->host_budget = sw_min(size, (uint64_t)((double)size * config->cpu_ratio));
    if (config->host_budget < SW_LEAST_HOST_BUDGET)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "offload_cpu_size of %s times cpu_ratio of %s leaves a host budget of %s "
                       "bytes; raise either until it is at least %s",
                       sw_size_text(size).text, sw_number_text(config->cpu_ratio).text,
                       sw_count_text(config->host_budget).text,
                       sw_size_text(SW_LEAST_HOST_BUDGET).text);
    if (config->cpu_size_configured && config->logger.callback)
        warn_if_memory_is_short(config);
    return SW_OK;
}

sw_status sw_settle_path(sw_config *config, bool given) {
    config->path_configured = given;
    return SW_OK;
}

sw_status sw_settle_host_block_size(sw_config *config, bool given) {
    (void)given;
    uint64_t most = sw_round_down(config->host_budget / LEAST_HOST_BLOCKS, SW_SIZE_UNIT);
    config->host_mem_block_size =
        sw_clamp(sw_round_up(config->host_mem_block_size, SW_SIZE_UNIT), LEAST_HOST_BLOCK, most);
    return SW_OK;
}

sw_status sw_settle_aio_block_size(sw_config *config, bool given) {
    (void)given;
    config->aio_block_size = sw_round_down(config->aio_block_size, SW_SIZE_UNIT);
    return SW_OK;
}
