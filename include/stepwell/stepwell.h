/* Stepwell: embedding tables and tensors that are bigger than memory. This header includes the
 * whole API.
 *
 * What holds for every call:
 *  - It may come from any thread. Only closing a handle must not race with its other uses, and a
 *    saver is for one thread at a time.
 *  - Its thread must not be cancelled, or leave it by longjmp or an exception from a callback.
 *  - Arrays belong to the caller and are not used after the call returns, unless it is _async.
 *  - A failure is a status and a message (sw_last_error); the library never prints or exits.
 *  - A call that makes a handle sets it to NULL on failure. Handles may be closed in any order.
 *  - A struct begins with its own size, so that later releases can add fields at its end. If it has
 *    an _init function, start from that, since zero is not its default. Any other starts as
 *    `{.size = sizeof x}`.
 *  - In a forked child, a call on an inherited handle fails with SW_ERROR_STATE, and
 *    closing it leaves the parent unharmed. */
#ifndef STEPWELL_STEPWELL_H
#define STEPWELL_STEPWELL_H

#include <stepwell/adamw.h>
#include <stepwell/ascend.h>
#include <stepwell/capability.h>
#include <stepwell/checkpoint.h>
#include <stepwell/context.h>
#include <stepwell/device.h>
#include <stepwell/dtype.h>
#include <stepwell/export.h>
#include <stepwell/io.h>
#include <stepwell/optimizer.h>
#include <stepwell/settings.h>
#include <stepwell/status.h>
#include <stepwell/table.h>
#include <stepwell/tensor.h>

#endif
