#include "context/context.h"

#include <string.h>

#include "base/os_folder.h"
#include "base/os_memory.h"
#include "base/os_thread.h"

#define LEAST_DEVICE_BUDGET (64 * SW_KIB)

static sw_status select_kernels(sw_context *context) {
    sw_status status = sw_kernels_select(context->config->isa, &context->kernels);
    if (status != SW_OK)
        sw_error_record(0, "cannot follow STEPWELL_ISA: %s, or unset it", sw_last_error());
    return status;
}

static sw_status open_device(sw_context *context) {
    sw_config *config = context->config;
    if (strcmp(config->device, "none") == 0)
        return SW_OK;
    sw_status status = sw_device_open(config->device, &context->device);
    if (status == SW_ERROR_UNAVAILABLE)
        return sw_fail_errno(status, sw_last_errno(),
                             "device %s is unavailable, so set device to none or mend this: %s",
                             config->device, sw_last_error());
    SW_TRY(status);
    if (context->device->warning[0])
        sw_logger_write(&config->logger, SW_LOG_WARNING, "%s", context->device->warning);
    if (config->device_mem_size == 0) {
        uint64_t unused;
        SW_TRY(context->device->ops->free_bytes(context->device, &unused));
        uint64_t share = (uint64_t)((double)unused * config->hbm_ratio);
        SW_TRY(sw_config_set_device_budget(config, share));
    }
    if (config->device_mem_size < LEAST_DEVICE_BUDGET)
        return sw_fail(SW_ERROR_BUDGET,
                       "device budget of %s bytes is too small; raise device_mem_size or hbm_ratio "
                       "until it is at least %s",
                       sw_count_text(config->device_mem_size).text,
                       sw_size_text(LEAST_DEVICE_BUDGET).text);
    context->device_memory = (sw_ledger){
        .name = "device", .setting = "device_mem_size", .budget = config->device_mem_size};
    return SW_OK;
}

static bool leaves_room(const sw_budgets *budgets) {
    sw_layout layout = sw_layout_make(budgets);
    return sw_layout_is_usable(&layout);
}

/* A chosen block size is cut to fit the budget, and may grow with it; so then no size is sure. */
static sw_status refuse_host_budget(const sw_context *context) {
    sw_budgets larger = context->budgets;
    if (larger.block_bytes != 0)
        return sw_fail(SW_ERROR_BUDGET,
                       "host budget of %s is all taken by buffers; lower host_mem_block_size or "
                       "aio_queue_depth, or raise offload_cpu_size",
                       sw_size_text(context->budgets.host).text);
    do
        larger.host = sw_round_down(larger.host, SW_MIB) + SW_MIB;
    while (!leaves_room(&larger));
    return sw_fail(SW_ERROR_BUDGET,
                   "host budget of %s is all taken by buffers; lower aio_queue_depth, or set "
                   "offload_cpu_size to at least %s%s",
                   sw_size_text(context->budgets.host).text, sw_size_text(larger.host).text,
                   context->config->cpu_ratio < 1 ? ", divided by cpu_ratio" : "");
}

static sw_status divide_budgets(sw_context *context) {
    const sw_config *config = context->config;
    bool default_block = config->host_mem_block_size == sw_default_block_size(config->host_budget);
    context->budgets = (sw_budgets){
        .host = config->host_budget,
        .disk = config->offload_disk_size,
        .device = context->device_memory.budget,
        .block_bytes = default_block ? 0 : config->host_mem_block_size,
        .queue_depth = config->aio_queue_depth,
        .threads = config->threads,
    };
    context->layout = sw_layout_make(&context->budgets);
    context->host =
        (sw_ledger){.name = "host", .setting = "offload_cpu_size", .budget = config->host_budget};
    context->disk = (sw_ledger){
        .name = "disk", .setting = "offload_disk_size", .budget = config->offload_disk_size};
    if (!sw_layout_is_usable(&context->layout))
        return refuse_host_budget(context);
    return sw_ledger_charge(&context->host, context->layout.base_bytes);
}

static sw_status start_queue(sw_context *context) {
    const sw_config *config = context->config;
    sw_queue_options options = {
        .asynchronous = config->enable_aio,
        .engine = config->aio_engine,
        .plugin = config->aio_plugin,
        .block_size = config->aio_block_size,
        .queue_depth = (uint32_t)config->aio_queue_depth,
        .logger = config->logger,
    };
    return sw_queue_create(&options, &context->queue);
}

static void warn_of_swap(const sw_context *context) {
    sw_file *file = context->swap.file;
    if (file)
        sw_file_warn(file, &context->config->logger);
}

/* A folder that the user named must work now, not hours into a run. The default one may never be
 * needed, so it is tried again when it is. */
static sw_status open_swap(sw_context *context) {
    sw_swap *swap = &context->swap;
    swap->disk = &context->disk;
    swap->host = &context->host;
    swap->folder = context->config->offload_path;
    swap->extent_bytes = context->layout.extent_bytes;
    swap->most_extents = context->layout.extents;
    if (swap->most_extents == 0)
        return SW_OK;
    sw_status status = sw_swap_open(swap);
    warn_of_swap(context);
    if (status == SW_OK || context->config->path_configured)
        return status;
    sw_logger_write(&context->config->logger, SW_LOG_WARNING, "rows cannot leave memory: %s",
                    sw_last_error());
    return SW_OK;
}

static void resolve_tensor_folder(sw_context *context) {
    const char *path = context->config->offload_path;
    if (sw_os_path_absolute(path, context->tensor_folder, sizeof context->tensor_folder) != 0)
        context->tensor_folder[0] = '\0';
}

static sw_status start(sw_context *context, const sw_settings *settings) {
    SW_TRY(sw_config_create(settings, &context->config));
    SW_TRY(select_kernels(context));
    SW_TRY(open_device(context));
    SW_TRY(divide_budgets(context));
    const sw_layout *layout = &context->layout;
    SW_TRY(sw_pool_init(&context->pool, &context->host, layout->block_bytes, layout->pool_blocks));
    SW_TRY(sw_workers_create(layout->threads, &context->workers));
    SW_TRY(start_queue(context));
    resolve_tensor_folder(context);
    return open_swap(context);
}

sw_status sw_context_create(const sw_settings *settings, sw_context **context) {
    if (!context)
        return sw_fail(SW_ERROR_ARGUMENT, "`context` is NULL; pass where to put the new context");
    *context = NULL;
    sw_context *made = sw_os_allocate(sizeof *made);
    if (!made)
        return SW_ERROR_SYSTEM;
    made->process_generation = sw_os_process_generation();
    made->references = 1;
    sw_fair_lock_init(&made->io_turn);
    sw_fair_lock_init(&made->stream_turn);
    sw_fair_lock_init(&made->lock);
    sw_status status = start(made, settings);
    if (status == SW_OK)
        *context = made;
    else
        sw_context_close(made);
    return status;
}

void sw_context_retain(sw_context *context) {
    atomic_fetch_add(&context->references, 1);
}

void sw_context_close(sw_context *context) {
    /* A child has none of the threads or mapped memory, and its locks may be held for ever. */
    if (!context || sw_context_is_inherited(context) ||
        atomic_fetch_sub(&context->references, 1) > 1)
        return;
    if (context->tensor_store)
        context->sharing.close_tensor_store(context->tensor_store);
    sw_swap_destroy(&context->swap);
    sw_queue_close(context->queue);
    sw_workers_close(context->workers);
    sw_pool_destroy(&context->pool);
    sw_region_release(&context->stream_memory, &context->host);
    sw_device_close(context->device);
    sw_config_close(context->config);
    sw_fair_lock_destroy(&context->lock);
    sw_fair_lock_destroy(&context->stream_turn);
    sw_fair_lock_destroy(&context->io_turn);
    sw_os_free(context);
}

bool sw_context_is_inherited(const sw_context *context) {
    return context->process_generation != sw_os_process_generation();
}

sw_status sw_context_check(const sw_context *context) {
    if (!context)
        return sw_fail(SW_ERROR_ARGUMENT, "the context is NULL; make one with sw_context_create");
    if (sw_context_is_inherited(context))
        return sw_fail(SW_ERROR_STATE, "this handle was inherited through fork and belongs to the "
                                       "parent; make a new context in the child");
    warn_of_swap(context);
    return SW_OK;
}

sw_status sw_context_check_device(const sw_context *context) {
    if (!context->device)
        return sw_fail(SW_ERROR_ARGUMENT, "the context has no device; make it with device set to "
                                          "cuda or ascend, or pass host memory");
    return SW_OK;
}

void sw_context_set_share(sw_context *context, sw_share tensors) {
    context->sharing.tensors = tensors;
    context->swap.withheld = sw_layout_extents_lost(&context->layout, tensors.disk);
}

sw_status sw_context_wait(sw_context *context, sw_token *token) {
    uint64_t start_time = sw_os_nanoseconds();
    sw_status status = sw_queue_wait(context->queue, token);
    if (!context->in_background)
        context->stall_nanoseconds += sw_os_nanoseconds() - start_time;
    return status;
}

sw_status sw_context_get_setting(sw_context *context, const char *name, const char **value) {
    SW_TRY(sw_context_check(context));
    if (!name || !value)
        return sw_fail(SW_ERROR_ARGUMENT, "`name` or `value` is NULL; pass both");
    return sw_config_text(context->config, name, value);
}
