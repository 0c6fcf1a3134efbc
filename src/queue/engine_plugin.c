/* An engine from a shared library of the user's. The plugin reports each finished request through a
 * callback, so the sleeping and waking that the queue needs are done here. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/list.h"
#include "base/os_folder.h"
#include "base/os_library.h"
#include "queue/engine.h"
#include "queue/inbox.h"

enum {
    BATCH = 64,
    LARGEST_ERRNO = 4095,
};

typedef struct adapter {
    sw_aio_host host;
    const sw_aio_plugin *plugin;
    void *plugin_state;
    sw_inbox inbox;
} adapter;

/* What follows the last colon is the entry, unless it can only be part of a path. */
static const char *split(const char *setting, int *library_length) {
    const char *colon = strrchr(setting, ':');
    bool has_entry = colon && !strpbrk(colon, "/.");
    *library_length = (int)(has_entry ? (size_t)(colon - setting) : strlen(setting));
    return has_entry && colon[1] ? colon + 1 : SW_AIO_PLUGIN_ENTRY;
}

/* Only a path that says so, such as ./plugin.so, leads through the current folder. */
static sw_status load_library(const char *setting, int length, sw_os_library **library) {
    if (length == 0 || length >= PATH_MAX)
        return sw_fail(SW_ERROR_UNAVAILABLE, "that is not LIBRARY or LIBRARY:ENTRY");
    char name[PATH_MAX];
    char absolute[PATH_MAX];
    snprintf(name, sizeof name, "%.*s", length, setting);
    bool is_path = strchr(name, '/') && sw_os_path_absolute(name, absolute, sizeof absolute) == 0;
    return sw_os_library_load(is_path ? absolute : name, library);
}

sw_status sw_engine_load_plugin(const char *setting, const sw_aio_plugin **plugin) {
    int length;
    const char *name = split(setting, &length);
    sw_os_library *library;
    SW_TRY(load_library(setting, length, &library));
    sw_aio_plugin_entry *entry = (sw_aio_plugin_entry *)sw_os_library_find(library, name);
    if (!entry)
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "the library has no function %.100s; name its entry after a colon", name);
    const sw_aio_plugin *found = entry();
    if (found && found->version != SW_AIO_PLUGIN_VERSION)
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "it has version %u of the interface, not %d; build it with this release's "
                       "stepwell/aio_plugin.h",
                       (unsigned)found->version, SW_AIO_PLUGIN_VERSION);
    if (!found || !found->start || !found->submit || !found->stop)
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "%.100s must return a plugin with start, submit and stop", name);
    *plugin = found;
    return SW_OK;
}

/* A result that no system call could give must not pass for a transfer. */
static void finish(const sw_aio_host *host, void *ticket, int64_t result) {
    adapter *self = SW_MEMBER_OF(host, adapter, host);
    sw_request *request = ticket;
    bool possible = result >= -LARGEST_ERRNO && result <= request->size;
    request->result = possible ? (int32_t)result : -EIO;
    sw_inbox_deliver(&self->inbox, request);
}

static void submit_batch(adapter *self, sw_requests *fresh) {
    sw_aio_request batch[BATCH];
    size_t count = 0;
    for (; count < BATCH && fresh->first; count++) {
        sw_request *request = sw_requests_pop(fresh);
        batch[count] = (sw_aio_request){
            .ticket = request,
            .buffer = request->buffer,
            .offset = request->offset,
            .size = request->size,
            .descriptor = request->descriptor,
            .writing = request->direction == SW_FILE_WRITE,
        };
    }
    self->plugin->submit(self->plugin_state, batch, count);
}

static sw_requests plugin_exchange(void *state, sw_requests fresh) {
    adapter *self = state;
    while (fresh.first)
        submit_batch(self, &fresh);
    return sw_inbox_collect(&self->inbox);
}

static void plugin_wake(void *state) {
    sw_inbox_wake(&((adapter *)state)->inbox);
}

static void plugin_close(void *state) {
    adapter *self = state;
    self->plugin->stop(self->plugin_state);
    sw_inbox_destroy(&self->inbox);
}

/* A plugin may well negate the errno of its start, as it does those of requests. */
static int plugin_open(void *state, const sw_engine_setup *setup) {
    adapter *self = state;
    self->host = (sw_aio_host){setup->block_size, setup->depth, finish};
    self->plugin = setup->plugin;
    sw_inbox_init(&self->inbox);
    int error = self->plugin->start(&self->host, &self->plugin_state);
    if (error)
        sw_inbox_destroy(&self->inbox);
    return abs(error);
}

const sw_engine sw_engine_plugin = {
    .name = "plugin",
    .advice = "it must accept aio_block_size and aio_queue_depth",
    .state_bytes = sizeof(adapter),
    .open = plugin_open,
    .close = plugin_close,
    .exchange = plugin_exchange,
    .wake = plugin_wake,
};
