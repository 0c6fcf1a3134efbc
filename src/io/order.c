#include "io/order.h"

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

sw_status sw_order_fail_short(const sw_order *order) {
    return sw_fail_errno(SW_ERROR_IO, ENODATA,
                         "cannot read %s bytes at offset %s of '%s': the file ends before that; "
                         "check the size and offset, or write it again",
                         sw_count_text(order->size).text, sw_count_text(order->offset).text,
                         order->path);
}

sw_status sw_order_create(sw_order_kind kind, const char *path, void *buffer, size_t size,
                          uint64_t offset, sw_order **order) {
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
    sw_order *made = sw_os_allocate(sizeof *made + path_bytes);
    if (!made)
        return SW_ERROR_SYSTEM;
    *made = (sw_order){.kind = kind, .buffer = buffer, .offset = offset, .size = size};
    memcpy(made->path, absolute, path_bytes);
    *order = made;
    return SW_OK;
}

void sw_order_close(sw_order *order) {
    sw_os_free(order->message);
    sw_os_free(order);
}

void sw_order_note(sw_order *order, sw_status status) {
    if (status == SW_OK || order->status != SW_OK)
        return;
    order->cut_bytes = order->size;
    order->status = status;
    order->error_number = sw_last_errno();
    size_t bytes = strlen(sw_last_error()) + 1;
    order->message = sw_os_allocate(bytes);
    if (order->message)
        memcpy(order->message, sw_last_error(), bytes);
}

sw_status sw_order_report(sw_order *order) {
    order->reported = true;
    if (order->message)
        sw_error_record(order->error_number, "%s", order->message);
    else if (order->status != SW_OK)
        (void)sw_io_fail("use", order->path, order->error_number);
    return order->status;
}
