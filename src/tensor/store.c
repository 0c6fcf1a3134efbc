#include "tensor/store.h"

#include "base/os_memory.h"
#include "base/os_thread.h"
#include "tensor/budget/remedy.h"
#include "tensor/budget/share.h"
#include "tensor/device/forecast.h"
#include "tensor/device/quota.h"
#include "tensor/memory/room.h"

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
