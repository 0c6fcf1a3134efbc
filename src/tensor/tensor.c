#include "tensor/tensor.h"

#include <string.h>

#include "base/dtype.h"
#include "base/os_memory.h"
#include "base/sized.h"
#include "tensor/budget/remedy.h"
#include "tensor/budget/share.h"
#include "tensor/device/coherence.h"
#include "tensor/device/twin.h"
#include "tensor/memory/room.h"

/* Checks */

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

/* Sizes */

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

/* Trading pages */

/* Each chunk that has traded pages may be a mapping of its own, and Linux lets a process have
 * 65,530 by default. */
enum {
    MOST_RECYCLING_CHUNKS = 24000
};

static atomic_size_t recycling_chunks;

static void allow_recycling(sw_tensor *tensor) {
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

/* Making */

static const char *resting_tier(const sw_config *config, sw_role role) {
    if (role == SW_ROLE_PARAMETER)
        return config->offload_param;
    return role == SW_ROLE_ACTIVATION ? config->offload_checkpoint : "";
}

static sw_status admit(sw_tensor *draft, const char *resting) {
    sw_tensor_store *store = draft->store;
    uint64_t chunks = sw_divide_up(draft->mapped_bytes, draft->chunk_bytes);
    if (chunks >= UINT32_MAX)
        return sw_fail(
            SW_ERROR_BUDGET,
            "a tensor of %s has too many chunks; raise offload_cpu_size or host_mem_block_size",
            sw_size_text(draft->bytes).text);
    draft->rests_on_disk = strcmp(resting, "disk") == 0;
    store->has_resting |= draft->rests_on_disk;
    draft->rests_in_memory = strcmp(resting, "cpu") == 0;
    draft->chunk_count = draft->rests_in_memory ? 0 : (uint32_t)chunks;
    sw_status status = sw_share_admit(store, draft);
    if (status == SW_ERROR_BUDGET && draft->chunk_count > 0 && !draft->rests_on_disk) {
        draft->chunk_count = 0;
        status = sw_share_admit(store, draft);
    }
    return status == SW_ERROR_BUDGET ? sw_remedy_refuse_tensor(draft) : status;
}

static sw_status map(sw_tensor *tensor) {
    if (tensor->mapped_bytes == 0)
        return SW_OK;
    void *base;
    SW_TRY(sw_os_reserve(tensor->mapped_bytes, &base));
    tensor->base = base;
    bool huge = tensor->chunk_count == 0 || tensor->chunk_bytes >= SW_HUGE_PAGE_BYTES;
    return sw_os_open_up(base, tensor->mapped_bytes,
                         huge ? sw_round_down(tensor->mapped_bytes, SW_HUGE_PAGE_BYTES) : 0);
}

static sw_status build(const sw_tensor *draft, const uint64_t *shape, sw_tensor **made) {
    size_t struct_bytes = sw_tensor_struct_bytes(draft->rank, draft->chunk_count);
    size_t twin_bytes = sw_tensor_twin_bytes(draft, draft->chunk_bytes);
    sw_tensor *tensor = sw_os_allocate(struct_bytes + twin_bytes);
    if (!tensor)
        return SW_ERROR_SYSTEM;
    *tensor = *draft;
    sw_status status = map(tensor);
    if (status != SW_OK) {
        sw_os_unreserve(tensor->base, tensor->mapped_bytes);
        sw_os_free(tensor);
        return status;
    }
    tensor->shape = (uint64_t *)(tensor->chunks + tensor->chunk_count);
    for (size_t axis = 0; axis < tensor->rank; axis++)
        tensor->shape[axis] = shape[axis];
    for (uint32_t i = 0; i < tensor->chunk_count; i++)
        tensor->chunks[i] =
            (sw_chunk){.tensor = tensor, .rank = SW_FIRST_OUT, .recency = SW_FIRST_OUT};
    if (twin_bytes > 0)
        sw_twin_init(tensor, (char *)tensor + struct_bytes);
    sw_list_init(&tensor->views);
    sw_fair_lock_init(&tensor->turn);
    allow_recycling(tensor);
    *made = tensor;
    return SW_OK;
}

static sw_status create(sw_tensor *draft, const uint64_t *shape, sw_tensor **tensor) {
    sw_tensor_store *store = draft->store;
    sw_context *context = store->context;
    SW_TRY(admit(draft, resting_tier(context->config, draft->role)));
    sw_status status = build(draft, shape, tensor);
    if (status != SW_OK) {
        sw_share_dismiss(store, draft);
        sw_share_refund(store, draft);
        sw_room_settle(store);
        return status;
    }
    sw_link_insert_before(&store->tensors, &(*tensor)->link);
    context->tensor_counts.bytes += draft->bytes;
    sw_context_retain(context);
    return SW_OK;
}

sw_status sw_tensor_create(sw_context *context, sw_dtype dtype, size_t rank, const uint64_t *shape,
                           const sw_tensor_options *options, sw_tensor **tensor) {
    if (!tensor)
        return sw_fail(SW_ERROR_ARGUMENT, "`tensor` is NULL; pass where to put the new tensor");
    *tensor = NULL;
    SW_TRY(sw_context_check(context));
    sw_tensor_options own = {.size = sizeof own};
    if (options)
        SW_TRY(sw_sized_read(&own, sizeof own, options, "sw_tensor_options"));
    if ((unsigned)own.role >= SW_ROLES)
        return sw_fail(SW_ERROR_ARGUMENT, "`role` is %d; use an sw_role", (int)own.role);
    sw_tensor draft = {
        .dtype = dtype,
        .role = own.role,
        .rank = rank,
        .references = 1,
        .chains = {SW_NO_USE, SW_NO_USE, SW_NO_USE, SW_NO_USE, false},
    };
    SW_TRY(sw_dtype_check_array(dtype, rank, shape, &draft.bytes));
    SW_TRY(sw_tensor_store_of(context, &draft.store));
    draft.mapped_bytes = sw_region_cost(draft.bytes);
    draft.chunk_bytes = draft.store->chunk_bytes;

    sw_tensor_store_lock(draft.store);
    sw_status status = create(&draft, shape, tensor);
    sw_tensor_store_unlock(draft.store);
    return status;
}

/* Closing */

void sw_tensor_free(sw_tensor *tensor) {
    sw_tensor_store *store = tensor->store;
    sw_tensor_stop_recycling(tensor);
    sw_os_unreserve(tensor->base, tensor->mapped_bytes);
    sw_share_refund(store, tensor);
    sw_fair_lock_destroy(&tensor->turn);
    sw_os_free(tensor);
}

static void destroy(sw_tensor_store *store, sw_tensor *tensor) {
    sw_chunk *end = tensor->chunks + tensor->chunk_count;
    sw_link_remove(&tensor->link);
    sw_plan_forget(store, tensor);
    sw_twin_close(tensor);
    tensor->closed = true;
    for (sw_chunk *chunk = tensor->chunks; chunk < end; chunk++)
        sw_room_refile(store, chunk);
    for (sw_chunk *chunk = tensor->chunks; chunk < end; chunk++) {
        while (sw_chunk_is_moving(chunk))
            sw_tensor_store_wait(store);
        if (chunk->has_slot)
            sw_swap_return(sw_disk_slots_space_of(&store->disk_slots, chunk), chunk->slot);
    }
    store->context->tensor_counts.bytes -= tensor->bytes;
    sw_share_dismiss(store, tensor);
    /* The next step will want the slots of what each step makes anew. */
    if (!sw_tensor_recurs(tensor) || !sw_room_is_short(store))
        sw_disk_slots_trim(&store->disk_slots, false);
    sw_room_retire(store, tensor);
}

void sw_tensor_retain(sw_tensor *tensor) {
    sw_tensor_store_lock(tensor->store);
    tensor->references++;
    sw_tensor_store_unlock(tensor->store);
}

void sw_tensor_let_go(sw_tensor *tensor) {
    sw_tensor_store *store = tensor->store;
    bool is_last = --tensor->references == 0;
    if (is_last)
        destroy(store, tensor);
    sw_tensor_store_unlock(store);
    if (is_last)
        sw_context_close(store->context);
}

void sw_tensor_close(sw_tensor *tensor) {
    if (!tensor || sw_context_is_inherited(tensor->store->context))
        return;
    sw_tensor_store_lock(tensor->store);
    sw_tensor_let_go(tensor);
}

/* Telling */

sw_status sw_tensor_get_info(sw_tensor *tensor, sw_tensor_info *info) {
    SW_TRY(sw_tensor_check(tensor));
    sw_tensor_store_lock(tensor->store);
    uint64_t in_memory = tensor->chunk_count == 0 ? tensor->mapped_bytes : tensor->loaded_bytes;
    uint64_t on_device = sw_twin_valid_bytes(tensor);
    sw_tier below = in_memory == tensor->mapped_bytes ? SW_TIER_CPU : SW_TIER_DISK;
    sw_tensor_info now = {
        .dtype = tensor->dtype,
        .rank = tensor->rank,
        .shape = tensor->shape,
        .bytes = tensor->bytes,
        .role = tensor->role,
        .tier = on_device > 0 && on_device == tensor->bytes ? SW_TIER_DEVICE : below,
        .host_bytes = in_memory,
        .bytes_read = tensor->bytes_read,
        .bytes_written = tensor->bytes_written,
        .stall_seconds = (double)tensor->stall_nanoseconds * 1e-9,
        .device_bytes = on_device,
    };
    sw_tensor_store_unlock(tensor->store);
    return sw_sized_write(info, &now, sizeof now, "sw_tensor_info");
}
