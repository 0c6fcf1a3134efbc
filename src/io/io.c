/* The public calls on the user's files. Each checks its arguments, and submits a transfer. */
#include <errno.h>

#include <stepwell/io.h>

#include "base/os_file.h"
#include "base/os_folder.h"
#include "base/os_memory.h"
#include "base/sized.h"
#include "io/client.h"

struct sw_io {
    sw_context *context;
    sw_io_client client;
};

static sw_status check(const sw_io *io) {
    if (!io)
        return sw_fail(SW_ERROR_ARGUMENT, "the handle is NULL; make one with sw_io_create");
    return sw_context_check(io->context);
}

sw_status sw_io_create(sw_context *context, sw_io **io) {
    if (!io)
        return sw_fail(SW_ERROR_ARGUMENT, "`io` is NULL; pass where to put the new handle");
    *io = NULL;
    SW_TRY(sw_context_check(context));
    sw_io *made = sw_os_allocate(sizeof *made);
    if (!made)
        return SW_ERROR_SYSTEM;
    sw_status status = sw_io_client_open(&made->client, context);
    if (status != SW_OK) {
        sw_os_free(made);
        return status;
    }
    made->context = context;
    sw_context_retain(context);
    *io = made;
    return SW_OK;
}

void sw_io_close(sw_io *io) {
    if (!io || sw_context_is_inherited(io->context))
        return;
    sw_failure callers = sw_failure_save();
    if (sw_io_client_wait_all(&io->client) != SW_OK)
        sw_logger_write(&io->context->config->logger, SW_LOG_WARNING,
                        "a transfer that nothing waited for has failed: %s", sw_last_error());
    sw_failure_restore(&callers);
    sw_io_client_close(&io->client);
    sw_context_close(io->context);
    sw_os_free(io);
}

static sw_status run(sw_io *io, sw_io_transfer_kind kind, const char *path, void *buffer,
                     size_t size, uint64_t offset) {
    SW_TRY(check(io));
    sw_io_transfer *transfer;
    SW_TRY(sw_io_transfer_create(kind, path, buffer, size, offset, &transfer));
    transfer->reported = true; /* Another thread's sw_io_wait_all has no business with it. */
    sw_io_token token = sw_io_client_submit(&io->client, transfer);
    return sw_io_client_wait(&io->client, token, SW_WAIT_AND_FORGET);
}

static sw_status start(sw_io *io, sw_io_transfer_kind kind, const char *path, void *buffer,
                       size_t size, uint64_t offset, sw_io_token *token) {
    if (!token)
        return sw_fail(SW_ERROR_ARGUMENT, "`token` is NULL; pass where to put the token");
    *token = 0;
    SW_TRY(check(io));
    sw_io_transfer *transfer;
    SW_TRY(sw_io_transfer_create(kind, path, buffer, size, offset, &transfer));
    *token = sw_io_client_submit(&io->client, transfer);
    if (io->context->config->enable_aio)
        return SW_OK;
    return sw_io_client_wait(&io->client, *token, SW_WAIT_QUIETLY);
}

/* Freeing a large file takes long, so the caller's thread does that and not the scheduler's. */
sw_status sw_io_create_file(sw_io *io, const char *path) {
    SW_TRY(run(io, SW_TRANSFER_FENCE, path, NULL, 0, 0));
    int descriptor;
    sw_os_file_facts facts;
    int error = sw_os_file_open_regular(path, true, &descriptor, &facts);
    if (!error) {
        error = facts.bytes > 0 ? sw_os_file_truncate(descriptor, 0) : 0;
        sw_os_file_close(descriptor);
    }
    return error ? sw_io_fail("create", path, error) : SW_OK;
}

sw_status sw_io_delete_file(sw_io *io, const char *path) {
    SW_TRY(run(io, SW_TRANSFER_FENCE, path, NULL, 0, 0));
    int error = sw_os_path_is_special(path) ? ENXIO : sw_os_file_remove(path);
    return error ? sw_io_fail("delete", path, error) : SW_OK;
}

sw_status sw_io_read(sw_io *io, const char *path, void *buffer, size_t size, uint64_t offset) {
    return run(io, SW_TRANSFER_READ, path, buffer, size, offset);
}

sw_status sw_io_write(sw_io *io, const char *path, const void *buffer, size_t size,
                      uint64_t offset) {
    return run(io, SW_TRANSFER_WRITE, path, (void *)buffer, size, offset);
}

sw_status sw_io_read_async(sw_io *io, const char *path, void *buffer, size_t size, uint64_t offset,
                           sw_io_token *token) {
    return start(io, SW_TRANSFER_READ, path, buffer, size, offset, token);
}

sw_status sw_io_write_async(sw_io *io, const char *path, const void *buffer, size_t size,
                            uint64_t offset, sw_io_token *token) {
    return start(io, SW_TRANSFER_WRITE, path, (void *)buffer, size, offset, token);
}

sw_status sw_io_wait(sw_io *io, sw_io_token token) {
    SW_TRY(check(io));
    return sw_io_client_wait(&io->client, token, SW_WAIT_AND_REPORT);
}

sw_status sw_io_poll(sw_io *io, sw_io_token token, bool *complete) {
    SW_TRY(check(io));
    if (!complete)
        return sw_fail(SW_ERROR_ARGUMENT, "`complete` is NULL; pass where to put the answer");
    return sw_io_client_poll(&io->client, token, complete);
}

sw_status sw_io_wait_all(sw_io *io) {
    SW_TRY(check(io));
    return sw_io_client_wait_all(&io->client);
}

sw_status sw_io_get_stats(sw_io *io, sw_io_stats *stats) {
    SW_TRY(check(io));
    sw_io_stats moved = sw_io_client_get_stats(&io->client);
    return sw_sized_write(stats, &moved, sizeof moved, "sw_io_stats");
}
