#include "tensor/access/view.h"

#include "base/os_memory.h"
#include "tensor/budget/remedy.h"
#include "tensor/budget/share.h"
#include "tensor/device/coherence.h"
#include "tensor/memory/room.h"
#include "tensor/tensor.h"

static void count_views(const sw_hold *hold, int change) {
    sw_chunks range = sw_chunks_of(hold->tensor, hold->offset, hold->size);
    uint64_t before = sw_hold_unviewed_bytes(hold);
    for (uint32_t i = range.first; i < range.end; i++)
        hold->tensor->chunks[i].views += (uint32_t)change;
    hold->tensor->store->viewed_bytes += before - sw_hold_unviewed_bytes(hold);
}

void sw_view_end(const sw_hold *hold, sw_manner manner) {
    count_views(hold, -1);
    sw_hold_end(hold, manner);
    sw_plan_look_ahead(hold->tensor->store);
    sw_room_settle(hold->tensor->store);
}

sw_status sw_view_begin(const sw_hold *hold, bool is_use) {
    sw_tensor_store *store = hold->tensor->store;
    sw_status status = sw_share_make_viewable(store, hold);
    if (status != SW_OK)
        return status == SW_ERROR_BUDGET ? sw_remedy_refuse_view(hold) : status;
    if (is_use)
        sw_plan_note(hold);
    count_views(hold, 1);
    sw_hold_begin(hold);
    sw_plan_look_ahead(store);
    sw_room_settle(store);
    status = sw_hold_await(hold, false);
    if (status != SW_OK)
        sw_view_end(hold, SW_PEEKED);
    return status;
}

static sw_status begin_with_newest(const sw_hold *hold) {
    SW_TRY(sw_twin_begin_host_use(hold));
    sw_status status = sw_view_begin(hold, true);
    if (status != SW_OK || hold->access == SW_ACCESS_READ)
        sw_twin_end_host_use(hold);
    return status;
}

static sw_status acquire(const sw_hold *hold) {
    sw_tensor *tensor = hold->tensor;
    sw_view *view = sw_os_allocate(sizeof *view);
    if (!view)
        return SW_ERROR_SYSTEM;
    *view = sw_view_of(hold);
    sw_tensor_store_lock(tensor->store);
    sw_status status = begin_with_newest(hold);
    if (status == SW_OK) {
        sw_link_insert_before(&tensor->views, &view->link);
        tensor->references++;
        tensor->may_change |= hold->access != SW_ACCESS_READ;
    } else {
        sw_os_free(view);
    }
    sw_tensor_store_unlock(tensor->store);
    return status;
}

sw_status sw_tensor_acquire(sw_tensor *tensor, uint64_t offset, size_t size, sw_access access,
                            void **data) {
    if (data)
        *data = NULL;
    SW_TRY(sw_tensor_check_range(tensor, offset, size));
    if (!data || (unsigned)access > SW_ACCESS_OVERWRITE)
        return sw_fail(SW_ERROR_ARGUMENT, "`data` is NULL or `access` is no sw_access; pass both");
    if (access != SW_ACCESS_READ)
        sw_fair_lock_acquire(&tensor->turn);
    sw_hold hold = sw_hold_of(tensor, offset, size, access);
    sw_status status = acquire(&hold);
    if (access != SW_ACCESS_READ)
        sw_fair_lock_release(&tensor->turn);
    if (status == SW_OK && tensor->base)
        *data = tensor->base + offset;
    return status;
}

sw_status sw_view_remove(sw_link *views, uint64_t offset, size_t size, bool *changes) {
    sw_view *found = NULL;
    for (sw_link *link = views->next; link != views && (!found || found->changes);
         link = link->next) {
        sw_view *view = SW_MEMBER_OF(link, sw_view, link);
        if (view->offset == offset && view->size == size)
            found = view;
    }
    if (!found)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the range is not acquired; release each range once, as it was acquired");
    *changes = found->changes;
    sw_link_remove(&found->link);
    sw_os_free(found);
    return SW_OK;
}

sw_status sw_tensor_release(sw_tensor *tensor, uint64_t offset, size_t size) {
    SW_TRY(sw_tensor_check_range(tensor, offset, size));
    sw_tensor_store_lock(tensor->store);
    bool changes;
    sw_status status = sw_view_remove(&tensor->views, offset, size, &changes);
    if (status != SW_OK) {
        sw_tensor_store_unlock(tensor->store);
        return status;
    }
    tensor->may_change &= tensor->views.next != &tensor->views;
    sw_hold hold = sw_hold_of(tensor, offset, size, SW_ACCESS_READ);
    sw_view_end(&hold, SW_USED);
    if (changes) {
        hold.access = SW_ACCESS_WRITE;
        sw_twin_end_host_use(&hold);
    }
    sw_tensor_let_go(tensor);
    return SW_OK;
}

sw_status sw_tensor_isolate(sw_tensor *tensor) {
    SW_TRY(sw_tensor_check(tensor));
    sw_tensor_store_lock(tensor->store);
    sw_tensor_stop_recycling(tensor);
    sw_os_zero_in_children(tensor->base, tensor->mapped_bytes);
    sw_tensor_store_unlock(tensor->store);
    return SW_OK;
}
