/* Making and closing a tensor, acquiring its ranges, and moving it. */
#include <string.h>

#include "base/dtype.h"
#include "base/os_memory.h"
#include "base/sized.h"
#include "tensor/hold.h"
#include "tensor/room.h"
#include "tensor/share.h"

/* Making */

static const char *resting_tier(const sw_config *config, sw_role role) {
    if (role == SW_ROLE_PARAMETER)
        return config->offload_param;
    return role == SW_ROLE_ACTIVATION ? config->offload_checkpoint : "";
}

static const char *resting_setting(sw_role role) {
    return role == SW_ROLE_PARAMETER ? "offload_param" : "offload_checkpoint";
}

static sw_status admit(sw_tensor *draft, const char *resting) {
    sw_vault *vault = draft->vault;
    uint64_t chunks = sw_divide_up(draft->mapped_bytes, draft->chunk_bytes);
    if (chunks >= UINT32_MAX)
        return sw_fail(
            SW_ERROR_BUDGET,
            "a tensor of %s has too many chunks; raise offload_cpu_size or host_mem_block_size",
            sw_size_text(draft->bytes).text);
    draft->rests_on_disk = strcmp(resting, "disk") == 0;
    draft->chunk_count = strcmp(resting, "cpu") == 0 ? 0 : (uint32_t)chunks;
    sw_status status = sw_share_admit(vault, draft);
    if (status != SW_ERROR_BUDGET || chunks == 0)
        return status;
    if (*resting)
        return sw_fail(status, "%s; or unset %s", sw_last_error(), resting_setting(draft->role));

    sw_failure first = sw_failure_save();
    draft->chunk_count = 0;
    status = sw_share_admit(vault, draft);
    if (status == SW_ERROR_BUDGET && vault->context->budgets.disk > 0)
        sw_failure_restore(&first);
    return status;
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
    sw_tensor *tensor = sw_os_allocate(sw_tensor_struct_bytes(draft->rank, draft->chunk_count));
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
    sw_fair_lock_init(&tensor->turn);
    sw_vault_allow_recycling(tensor);
    *made = tensor;
    return SW_OK;
}

static sw_status create(sw_tensor *draft, const uint64_t *shape, sw_tensor **tensor) {
    sw_vault *vault = draft->vault;
    sw_context *context = vault->context;
    SW_TRY(admit(draft, resting_tier(context->config, draft->role)));
    sw_status status = build(draft, shape, tensor);
    if (status != SW_OK) {
        sw_share_dismiss(vault, draft);
        sw_share_refund(vault, draft);
        return status;
    }
    sw_link_insert_before(&vault->tensors, &(*tensor)->link);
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
    SW_TRY(sw_vault_of(context, &draft.vault));
    draft.mapped_bytes = sw_region_cost(draft.bytes);
    draft.chunk_bytes = draft.vault->chunk_bytes;

    sw_vault_lock(draft.vault);
    sw_status status = create(&draft, shape, tensor);
    sw_vault_unlock(draft.vault);
    return status;
}

/* Closing */

static void destroy(sw_vault *vault, sw_tensor *tensor) {
    sw_chunk *end = tensor->chunks + tensor->chunk_count;
    tensor->closed = true;
    sw_link_remove(&tensor->link);
    sw_plan_forget(vault, tensor);
    for (sw_chunk *chunk = tensor->chunks; chunk < end; chunk++)
        sw_room_refile(vault, chunk);
    for (sw_chunk *chunk = tensor->chunks; chunk < end; chunk++) {
        while (sw_chunk_is_moving(chunk))
            sw_vault_wait(vault);
        if (chunk->has_slot)
            sw_swap_return(sw_homes_space_of(&vault->homes, chunk), chunk->slot);
    }
    vault->context->tensor_counts.bytes -= tensor->bytes;
    sw_share_dismiss(vault, tensor);
    /* The next step will want the slots of what each step makes anew. */
    bool recurs = tensor->role == SW_ROLE_GRADIENT || tensor->role == SW_ROLE_ACTIVATION;
    if (!recurs || !sw_room_is_short(vault))
        sw_homes_trim(&vault->homes, false);
    sw_room_retire(vault, tensor);
}

/* Drops a reference, and lets go of the mutex. */
static void let_go(sw_tensor *tensor) {
    sw_vault *vault = tensor->vault;
    bool is_last = --tensor->references == 0;
    if (is_last)
        destroy(vault, tensor);
    sw_vault_unlock(vault);
    if (is_last)
        sw_context_close(vault->context);
}

void sw_tensor_close(sw_tensor *tensor) {
    if (!tensor || sw_context_is_inherited(tensor->vault->context))
        return;
    sw_vault_lock(tensor->vault);
    tensor->handle_closed = true;
    let_go(tensor);
}

/* Acquiring */

static uint64_t unviewed_bytes(const sw_hold *hold) {
    sw_chunks range = sw_chunks_of(hold->tensor, hold->offset, hold->size);
    uint64_t bytes = 0;
    for (const sw_chunk *chunk = hold->tensor->chunks + range.first; range.first < range.end;
         range.first++, chunk++)
        bytes += chunk->views == 0 ? sw_chunk_size(chunk) : 0;
    return bytes;
}

static void count_views(const sw_hold *hold, int change) {
    sw_chunks range = sw_chunks_of(hold->tensor, hold->offset, hold->size);
    uint64_t before = unviewed_bytes(hold);
    for (uint32_t i = range.first; i < range.end; i++)
        hold->tensor->chunks[i].views += (uint32_t)change;
    hold->tensor->vault->viewed_bytes += before - unviewed_bytes(hold);
}

static void end_view(const sw_hold *hold, sw_manner manner) {
    count_views(hold, -1);
    sw_hold_end(hold, manner);
    sw_plan_look_ahead(hold->tensor->vault);
    sw_room_settle(hold->tensor->vault);
}

static sw_status begin_view(const sw_hold *hold, bool is_use) {
    sw_vault *vault = hold->tensor->vault;
    /* Another thread may release these chunks while the tables are being asked. */
    uint64_t bytes;
    do {
        bytes = unviewed_bytes(hold);
        SW_TRY(sw_share_make_viewable(vault, bytes));
    } while (unviewed_bytes(hold) > bytes);
    if (is_use)
        sw_plan_note(vault, hold->tensor, hold->offset, hold->size, hold->access);
    count_views(hold, 1);
    sw_hold_begin(hold);
    sw_plan_look_ahead(vault);
    sw_room_settle(vault);
    sw_status status = sw_hold_await(hold);
    if (status != SW_OK)
        end_view(hold, SW_PEEKED);
    return status;
}

sw_status sw_tensor_acquire(sw_tensor *tensor, uint64_t offset, size_t size, sw_access access,
                            void **data) {
    SW_TRY(sw_tensor_check_range(tensor, offset, size));
    if (!data || (unsigned)access > SW_ACCESS_OVERWRITE)
        return sw_fail(SW_ERROR_ARGUMENT, "`data` is NULL or `access` is no sw_access; pass both");
    if (access != SW_ACCESS_READ)
        sw_fair_lock_acquire(&tensor->turn);
    sw_vault_lock(tensor->vault);
    sw_status status = begin_view(&(sw_hold){tensor, offset, size, access}, true);
    tensor->references += status == SW_OK;
    sw_vault_unlock(tensor->vault);
    if (access != SW_ACCESS_READ)
        sw_fair_lock_release(&tensor->turn);
    *data = status == SW_OK && tensor->base ? tensor->base + offset : NULL;
    return status;
}

static bool is_acquired(const sw_hold *hold) {
    return hold->tensor->references > !hold->tensor->handle_closed && unviewed_bytes(hold) == 0;
}

sw_status sw_tensor_release(sw_tensor *tensor, uint64_t offset, size_t size) {
    SW_TRY(sw_tensor_check_range(tensor, offset, size));
    sw_hold hold = {tensor, offset, size, SW_ACCESS_READ};
    sw_vault_lock(tensor->vault);
    if (!is_acquired(&hold)) {
        sw_vault_unlock(tensor->vault);
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the range is not acquired; release each range once, as it was acquired");
    }
    end_view(&hold, SW_USED);
    let_go(tensor);
    return SW_OK;
}

sw_status sw_tensor_isolate(sw_tensor *tensor) {
    SW_TRY(sw_tensor_check(tensor));
    sw_vault_lock(tensor->vault);
    sw_vault_stop_recycling(tensor);
    sw_os_zero_in_children(tensor->base, tensor->mapped_bytes);
    sw_vault_unlock(tensor->vault);
    return SW_OK;
}

/* Moving */

sw_status sw_tensor_prefetch(sw_tensor *tensor, uint64_t offset, size_t size) {
    SW_TRY(sw_tensor_check_range(tensor, offset, size));
    sw_vault *vault = tensor->vault;
    sw_vault_lock(vault);
    sw_share_seek_more(vault);
    sw_chunks range = sw_chunks_of(tensor, offset, sw_min(size, sw_share_room(vault)));
    uint64_t rank = sw_plan_rank_now(vault);
    for (uint32_t i = range.first; i < range.end; i++)
        sw_room_want(vault, &tensor->chunks[i], rank);
    sw_room_settle(vault);
    sw_vault_unlock(vault);
    return SW_OK;
}

static sw_status move_to_cpu(sw_tensor *tensor) {
    sw_hold hold = {tensor, 0, tensor->bytes, SW_ACCESS_READ};
    SW_TRY(begin_view(&hold, false));
    end_view(&hold, SW_FETCHED);
    return SW_OK;
}

static sw_status move_to_disk(sw_tensor *tensor) {
    sw_vault *vault = tensor->vault;
    if (tensor->references > 1)
        return sw_fail(SW_ERROR_STATE, "the tensor is acquired; release it before it is offloaded");
    if (tensor->chunk_count == 0 && tensor->bytes > 0)
        return sw_fail(
            SW_ERROR_BUDGET,
            "the tensor was given no place on disk when it was made; raise "
            "offload_disk_size, and set neither offload_param nor offload_checkpoint to cpu");
    sw_chunk *end = tensor->chunks + tensor->chunk_count;
    for (sw_chunk *chunk = tensor->chunks; chunk < end; chunk++) {
        chunk->wanted = false;
        chunk->leaving = chunk->has_room && chunk->pins == 0;
        sw_room_set_early(vault, chunk, false);
        sw_room_refile(vault, chunk);
    }
    sw_room_settle(vault);
    bool stuck = false;
    for (sw_chunk *chunk = tensor->chunks; chunk < end; chunk++) {
        while (chunk->leaving)
            sw_vault_wait(vault);
        stuck |= chunk->place == SW_STUCK;
    }
    return stuck ? sw_room_fail(vault) : SW_OK;
}

sw_status sw_tensor_offload(sw_tensor *tensor, sw_tier tier) {
    SW_TRY(sw_tensor_check(tensor));
    if (tier != SW_TIER_CPU && tier != SW_TIER_DISK)
        return sw_fail(SW_ERROR_ARGUMENT, "`tier` is %d; use an sw_tier", (int)tier);
    sw_vault_lock(tensor->vault);
    sw_status status = tier == SW_TIER_CPU ? move_to_cpu(tensor) : move_to_disk(tensor);
    sw_vault_unlock(tensor->vault);
    return status;
}

sw_status sw_tensor_get_info(sw_tensor *tensor, sw_tensor_info *info) {
    SW_TRY(sw_tensor_check(tensor));
    sw_vault_lock(tensor->vault);
    uint64_t in_memory = tensor->chunk_count == 0 ? tensor->mapped_bytes : tensor->loaded_bytes;
    sw_tensor_info now = {
        .dtype = tensor->dtype,
        .rank = tensor->rank,
        .shape = tensor->shape,
        .bytes = tensor->bytes,
        .role = tensor->role,
        .tier = in_memory == tensor->mapped_bytes ? SW_TIER_CPU : SW_TIER_DISK,
        .host_bytes = in_memory,
        .bytes_read = tensor->bytes_read,
        .bytes_written = tensor->bytes_written,
        .stall_seconds = (double)tensor->stall_nanoseconds * 1e-9,
    };
    sw_vault_unlock(tensor->vault);
    return sw_sized_write(info, &now, sizeof now, "sw_tensor_info");
}
