#include "tensor/store.h"

#include "base/os_memory.h"
#include "base/os_thread.h"
#include "tensor/budget/remedy.h"
#include "tensor/budget/share.h"
#include "tensor/device/forecast.h"
#include "tensor/device/quota.h"
#include "tensor/memory/room.h"

/* Each chunk that has traded pages may be a mapping of its own, and Linux lets a process have
 * 65,530 by default. */
enum {
    MOST_RECYCLING_CHUNKS = 24000
};

static atomic_size_t recycling_chunks;

static void close_tensor_store(sw_tensor_store *store) {
    sw_device_tier_close(store->tier);
    sw_mover_stop(store);
    sw_disk_slots_destroy(&store->disk_slots);
    sw_plan_destroy(store);
    pthread_cond_destroy(&store->changed);
    pthread_mutex_destroy(&store->mutex);
    sw_os_free(store);
}

static sw_status create(sw_context *context) {
    sw_tensor_store *store = sw_os_allocate(sizeof *store);
    if (!store)
        return SW_ERROR_SYSTEM;
    store->context = context;
    store->chunk_bytes = sw_max(context->layout.chunk_bytes, sw_os_page_bytes());
    pthread_mutex_init(&store->mutex, NULL);
    pthread_cond_init(&store->changed, NULL);
    sw_list_init(&store->tensors);
    for (size_t place = 0; place < SW_PLACES; place++)
        sw_list_init(&store->places[place]);
    sw_disk_slots_init(&store->disk_slots, context);
    sw_status status = sw_mover_start(store);
    if (status != SW_OK) {
        close_tensor_store(store);
        return status;
    }
    context->sharing.ask_tensors = sw_share_give_back;
    context->sharing.seek_budget = sw_remedy_seek;
    context->sharing.close_tensor_store = close_tensor_store;
    context->tensor_store = store;
    return SW_OK;
}

sw_status sw_tensor_store_of(sw_context *context, sw_tensor_store **store) {
    sw_status status = SW_OK;
    if (!context->tensor_store) {
        sw_fair_lock_acquire(&context->lock);
        if (!context->tensor_store)
            status = create(context);
        sw_fair_lock_release(&context->lock);
    }
    *store = context->tensor_store;
    return status;
}

void sw_tensor_stall(sw_tensor *tensor, bool for_room) {
    sw_context *context = tensor->store->context;
    uint64_t start = sw_os_nanoseconds();
    sw_tensor_store_wait(tensor->store);
    uint64_t waited = sw_os_nanoseconds() - start;
    tensor->stall_nanoseconds += waited;
    context->stall_nanoseconds += waited;
    context->tensor_counts.stalls[tensor->role] += waited;
    context->tensor_counts.room_stalls += for_room ? waited : 0;
}

void sw_tensor_store_lock_context(sw_tensor_store *store) {
    sw_tensor_store_unlock(store);
    sw_fair_lock_acquire(&store->context->lock);
    sw_tensor_store_lock(store);
}

/* The callback may close a tensor, so it is not called from where the fallback happens. */
static void warn_of_page_cache(sw_tensor_store *store) {
    const sw_context *context = store->context;
    const sw_file *file = context->swap.file;
    bool known = file && !sw_file_is_direct(file);
    if (!atomic_exchange(&store->warned, true) && !known)
        sw_logger_write(
            &context->config->logger, SW_LOG_WARNING,
            "direct I/O is refused in '%s', so tensors go through the page cache, which "
            "no budget counts; set offload_path to a local disk to avoid that",
            context->config->offload_path);
}

sw_status sw_tensor_check(const sw_tensor *tensor) {
    if (!tensor)
        return sw_fail(SW_ERROR_ARGUMENT, "the tensor is NULL; make one with sw_tensor_create");
    SW_TRY(sw_context_check(tensor->store->context));
    if (tensor->store->context->tensor_counts.buffered)
        warn_of_page_cache(tensor->store);
    return SW_OK;
}

sw_status sw_tensor_check_range(const sw_tensor *tensor, uint64_t offset, uint64_t size) {
    SW_TRY(sw_tensor_check(tensor));
    if (offset <= tensor->bytes && size <= tensor->bytes - offset)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT,
                   "%s bytes from offset %s pass the end of a tensor of %s; use a range within it",
                   sw_count_text(size).text, sw_count_text(offset).text,
                   sw_count_text(tensor->bytes).text);
}

size_t sw_tensor_struct_bytes(size_t rank, uint64_t chunk_count) {
    return sizeof(sw_tensor) + chunk_count * sizeof(sw_chunk) + rank * sizeof(uint64_t);
}

size_t sw_tensor_twin_bytes(const sw_tensor *tensor, size_t chunk_bytes) {
    return sw_twin_bytes(tensor->bytes, chunk_bytes, tensor->store->context->budgets.device);
}

uint64_t sw_tensor_fixed_bytes(const sw_tensor *tensor) {
    return sw_tensor_struct_bytes(tensor->rank, tensor->chunk_count) +
           sw_tensor_twin_bytes(tensor, tensor->chunk_bytes) +
           (tensor->chunk_count == 0 ? tensor->mapped_bytes : 0);
}

void sw_tensor_allow_recycling(sw_tensor *tensor) {
    size_t count = tensor->chunk_count;
    tensor->recycles = atomic_fetch_add(&recycling_chunks, count) + count <= MOST_RECYCLING_CHUNKS;
    if (!tensor->recycles)
        recycling_chunks -= count;
}

void sw_tensor_stop_recycling(sw_tensor *tensor) {
    if (tensor->recycles)
        recycling_chunks -= tensor->chunk_count;
    tensor->recycles = false;
}

void sw_tensor_free(sw_tensor *tensor) {
    sw_tensor_store *store = tensor->store;
    sw_tensor_stop_recycling(tensor);
    sw_os_unreserve(tensor->base, tensor->mapped_bytes);
    sw_share_refund(store, tensor);
    sw_fair_lock_destroy(&tensor->turn);
    sw_os_free(tensor);
}

sw_status sw_context_step(sw_context *context) {
    SW_TRY(sw_context_check(context));
    sw_tensor_store *store = context->tensor_store;
    if (!store)
        return SW_OK;
    sw_tensor_store_lock(store);
    sw_room_end_step(store);
    sw_share_end_step(store);
    if (store->tier)
        sw_slab_quota_end_step(store->tier);
    sw_plan_end_step(store);
    sw_forecast_look_ahead(store);
    sw_room_settle(store);
    sw_tensor_store_unlock(store);
    return SW_OK;
}
