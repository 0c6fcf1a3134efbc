/* The public calls on named files: each checks its arguments and gives the courier an order. */
#include <errno.h>

#include <stepwell/io.h>

#include "aio/courier.h"
#include "base/os_file.h"
#include "base/os_folder.h"
#include "base/os_memory.h"
#include "base/sized.h"

struct sw_aio {
    sw_context *context;
    sw_account account;
};

static sw_status check(const sw_aio *aio) {
    if (!aio)
        return sw_fail(SW_ERROR_ARGUMENT, "the handle is NULL; make one with sw_aio_create");
    return sw_context_check(aio->context);
}

sw_status sw_aio_create(sw_context *context, sw_aio **aio) {
    if (!aio)
        return sw_fail(SW_ERROR_ARGUMENT, "`aio` is NULL; pass where to put the new handle");
    *aio = NULL;
    SW_TRY(sw_context_check(context));
    sw_aio *made = sw_os_allocate(sizeof *made);
    if (!made)
        return SW_ERROR_SYSTEM;
    sw_status status = sw_account_open(&made->account, context);
    if (status != SW_OK) {
        sw_os_free(made);
        return status;
    }
    made->context = context;
    sw_context_retain(context);
    *aio = made;
    return SW_OK;
}

void sw_aio_close(sw_aio *aio) {
    if (!aio || sw_context_is_inherited(aio->context))
        return;
    sw_failure callers = sw_failure_save();
    if (sw_account_wait_all(&aio->account) != SW_OK)
        sw_logger_write(&aio->context->config->logger, SW_LOG_WARNING,
                        "a transfer that nothing waited for has failed: %s", sw_last_error());
    sw_failure_restore(&callers);
    sw_account_close(&aio->account);
    sw_context_close(aio->context);
    sw_os_free(aio);
}

static sw_status transfer(sw_aio *aio, sw_order_kind kind, const char *path, void *buffer,
                          size_t size, uint64_t offset) {
    SW_TRY(check(aio));
    sw_order *order;
    SW_TRY(sw_order_create(kind, path, buffer, size, offset, &order));
    order->reported = true; /* Another thread's sw_aio_wait_all has no business with it. */
    sw_aio_token token = sw_account_submit(&aio->account, order);
    return sw_account_wait(&aio->account, token, SW_WAIT_AND_FORGET);
}

static sw_status start(sw_aio *aio, sw_order_kind kind, const char *path, void *buffer, size_t size,
                       uint64_t offset, sw_aio_token *token) {
    if (!token)
        return sw_fail(SW_ERROR_ARGUMENT, "`token` is NULL; pass where to put the token");
    *token = 0;
    SW_TRY(check(aio));
    sw_order *order;
    SW_TRY(sw_order_create(kind, path, buffer, size, offset, &order));
    *token = sw_account_submit(&aio->account, order);
    if (aio->context->config->enable_aio)
        return SW_OK;
    return sw_account_wait(&aio->account, *token, SW_WAIT_QUIETLY);
}

/* Freeing a large file takes long, so the caller's thread does that and not the courier's. */
sw_status sw_aio_create_file(sw_aio *aio, const char *path) {
    SW_TRY(transfer(aio, SW_ORDER_FENCE, path, NULL, 0, 0));
    int descriptor;
    sw_os_file_facts facts;
    int error = sw_os_file_open_regular(path, true, &descriptor, &facts);
    if (!error) {
        error = facts.bytes > 0 ? sw_os_file_truncate(descriptor, 0) : 0;
        sw_os_file_close(descriptor);
    }
    return error ? sw_aio_fail("create", path, error) : SW_OK;
}

sw_status sw_aio_delete_file(sw_aio *aio, const char *path) {
    SW_TRY(transfer(aio, SW_ORDER_FENCE, path, NULL, 0, 0));
    int error = sw_os_path_is_special(path) ? ENXIO : sw_os_file_remove(path);
    return error ? sw_aio_fail("delete", path, error) : SW_OK;
}

sw_status sw_aio_read(sw_aio *aio, const char *path, void *buffer, size_t size, uint64_t offset) {
    return transfer(aio, SW_ORDER_READ, path, buffer, size, offset);
}

sw_status sw_aio_write(sw_aio *aio, const char *path, const void *buffer, size_t size,
                       uint64_t offset) {
    return transfer(aio, SW_ORDER_WRITE, path, (void *)buffer, size, offset);
}

sw_status sw_aio_read_async(sw_aio *aio, const char *path, void *buffer, size_t size,
                            uint64_t offset, sw_aio_token *token) {
    return start(aio, SW_ORDER_READ, path, buffer, size, offset, token);
}

sw_status sw_aio_write_async(sw_aio *aio, const char *path, const void *buffer, size_t size,
                             uint64_t offset, sw_aio_token *token) {
    return start(aio, SW_ORDER_WRITE, path, (void *)buffer, size, offset, token);
}

sw_status sw_aio_wait(sw_aio *aio, sw_aio_token token) {
    SW_TRY(check(aio));
    return sw_account_wait(&aio->account, token, SW_WAIT_AND_REPORT);
}

sw_status sw_aio_poll(sw_aio *aio, sw_aio_token token, bool *complete) {
    SW_TRY(check(aio));
    if (!complete)
        return sw_fail(SW_ERROR_ARGUMENT, "`complete` is NULL; pass where to put the answer");
    return sw_account_poll(&aio->account, token, complete);
}

sw_status sw_aio_wait_all(sw_aio *aio) {
    SW_TRY(check(aio));
    return sw_account_wait_all(&aio->account);
}

sw_status sw_aio_get_stats(sw_aio *aio, sw_aio_stats *stats) {
    SW_TRY(check(aio));
    sw_aio_stats moved = sw_account_get_stats(&aio->account);
    return sw_sized_write(stats, &moved, sizeof moved, "sw_aio_stats");
}
