#include "io/transfer.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os_folder.h"
#include "base/os_memory.h"

/* Leaves room to round an end up to a whole block. */
#define FURTHEST_END ((uint64_t)INT64_MAX - SW_MIB)

sw_status sw_io_fail(const char *step, const char *path, int error) {
    if (error == EISDIR || error == ENXIO)
        return sw_fail_errno(SW_ERROR_IO, error,
                             "cannot %s '%s': it is %s; give the path of a regular file", step,
                             path, error == EISDIR ? "a folder" : "a pipe, socket or device");
    return sw_path_fail(step, path, error);
}

sw_status sw_io_transfer_fail_short(const sw_io_transfer *transfer) {
    return sw_fail_errno(SW_ERROR_IO, ENODATA,
                         "cannot read %s bytes at offset %s of '%s': the file ends before that; "
                         "check the size and offset, or write it again",
                         sw_count_text(transfer->size).text, sw_count_text(transfer->offset).text,
                         transfer->path);
}

sw_status sw_io_transfer_create(sw_io_transfer_kind kind, const char *path, void *buffer,
                                size_t size, uint64_t offset, sw_io_transfer **transfer) {
    if (!path || !path[0])
        return sw_fail(SW_ERROR_ARGUMENT, "the path is NULL or empty; name a file");
    if (!buffer && size > 0)
        return sw_fail(SW_ERROR_ARGUMENT, "`buffer` is NULL; pass one of %s bytes",
                       sw_count_text(size).text);
    if (offset > FURTHEST_END || size > FURTHEST_END - offset)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "%s bytes at offset %s are beyond any file; keep the end well below 2^63",
                       sw_count_text(size).text, sw_count_text(offset).text);
    char absolute[PATH_MAX];
    int error = sw_os_path_absolute(path, absolute, sizeof absolute);
    if (error)
        return sw_fail_errno(SW_ERROR_ARGUMENT, error,
                             "cannot use the path '%.200s': %s; give another", path,
                             sw_errno_text(error).text);

    size_t path_bytes = strlen(absolute) + 1;
    sw_io_transfer *made = sw_os_allocate(sizeof *made + path_bytes);
    if (!made)
        return SW_ERROR_SYSTEM;
    *made = (sw_io_transfer){.kind = kind, .buffer = buffer, .offset = offset, .size = size};
    memcpy(made->path, absolute, path_bytes);
    *transfer = made;
    return SW_OK;
}

void sw_io_transfer_close(sw_io_transfer *transfer) {
    sw_os_free(transfer->message);
    sw_os_free(transfer);
}

void sw_io_transfer_note(sw_io_transfer *transfer, sw_status status) {
    if (status == SW_OK || transfer->status != SW_OK)
        return;
    transfer->cut_bytes = transfer->size;
    transfer->status = status;
    transfer->error_number = sw_last_errno();
    size_t bytes = strlen(sw_last_error()) + 1;
    transfer->message = sw_os_allocate(bytes);
    if (transfer->message)
        memcpy(transfer->message, sw_last_error(), bytes);
}

sw_status sw_io_transfer_report(sw_io_transfer *transfer) {
    transfer->reported = true;
    if (transfer->message)
        sw_error_record(transfer->error_number, "%s", transfer->message);
    else if (transfer->status != SW_OK)
        (void)sw_io_fail("use", transfer->path, transfer->error_number);
    return transfer->status;
}
