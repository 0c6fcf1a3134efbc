/* A context's statistics, gathered from the counters of its parts without waiting for any call. */
#include "base/sized.h"
#include "context/context.h"

static double seconds(uint64_t nanoseconds) {
    return (double)nanoseconds * 1e-9;
}

sw_status sw_context_get_stats(sw_context *context, sw_context_stats *stats) {
    SW_TRY(sw_context_check(context));
    sw_queue_stats queue = sw_queue_get_stats(context->queue);
    const sw_file *file = context->swap.file;
    const sw_tensor_counts *tensors = &context->tensor_counts;
    sw_context_stats now = {
        .host_budget_bytes = context->host.budget,
        .host_bytes = context->host.used,
        .disk_budget_bytes = context->disk.budget,
        .disk_bytes = context->disk.used,
        .bytes_read = queue.bytes_read,
        .bytes_written = queue.bytes_written,
        .reads = queue.reads,
        .writes = queue.writes,
        .stall_seconds = seconds(context->stall_nanoseconds),
        .io_engine = queue.engine,
        .isa = context->kernels->name,
        .direct_io = file && sw_file_is_direct(file) && !tensors->buffered,
        .tensor_bytes = tensors->bytes,
        .planned_uses = tensors->planned_uses,
        .unplanned_uses = tensors->unplanned_uses,
        .parameter_stall_seconds = seconds(tensors->stalls[SW_ROLE_PARAMETER]),
        .gradient_stall_seconds = seconds(tensors->stalls[SW_ROLE_GRADIENT]),
        .optimizer_state_stall_seconds = seconds(tensors->stalls[SW_ROLE_OPTIMIZER_STATE]),
        .activation_stall_seconds = seconds(tensors->stalls[SW_ROLE_ACTIVATION]),
        .room_stall_seconds = seconds(tensors->room_stalls),
        .device_budget_bytes = context->device_memory.budget,
        .device_bytes = context->device_memory.used,
        .bytes_to_device = context->device_counts.bytes_to_device,
        .bytes_from_device = context->device_counts.bytes_from_device,
        .device_stall_seconds = seconds(context->device_counts.stall_nanoseconds),
    };
    /* A ledger raises its peak a moment after its use. */
    now.device_peak_bytes = sw_max(context->device_memory.peak, now.device_bytes);
    now.host_peak_bytes = sw_max(context->host.peak, now.host_bytes);
    now.disk_peak_bytes = sw_max(context->disk.peak, now.disk_bytes);
    return sw_sized_write(stats, &now, sizeof now, "sw_context_stats");
}
