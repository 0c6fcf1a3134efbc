/* Plugins that are wrong, or right in an unusual way. Each has an entry of its own. */
#include <errno.h>
#include <unistd.h>

#include <stepwell/aio_plugin.h>

#define ENTRY(name, ...)                                   \
    sw_aio_plugin_entry name;                              \
    const sw_aio_plugin *name(void) {                      \
        static const sw_aio_plugin plugin = {__VA_ARGS__}; \
        return &plugin;                                    \
    }

static int start_if_small(const sw_aio_host *host, void **state) {
    *state = (void *)host;
    return host->block_size == 8192 && host->queue_depth == 3 ? 0 : ERANGE;
}

static int refuse_negated(const sw_aio_host *host, void **state) {
    (void)host, (void)state;
    return -ENODEV;
}

static void finish_at_once(void *state, const sw_aio_request *requests, size_t count) {
    const sw_aio_host *host = state;
    for (const sw_aio_request *one = requests; one < requests + count; one++) {
        off_t offset = (off_t)one->offset;
        ssize_t moved = one->writing ? pwrite(one->descriptor, one->buffer, one->size, offset)
                                     : pread(one->descriptor, one->buffer, one->size, offset);
        host->finish(host, one->ticket, moved < 0 ? -errno : moved);
    }
}

static void claim_too_much(void *state, const sw_aio_request *requests, size_t count) {
    const sw_aio_host *host = state;
    for (size_t i = 0; i < count; i++)
        host->finish(host, requests[i].ticket, requests[i].size + (INT64_C(1) << 32));
}

static void stop(void *state) {
    (void)state;
}

ENTRY(inline_plugin, SW_AIO_PLUGIN_VERSION, start_if_small, finish_at_once, stop)
ENTRY(boastful_plugin, SW_AIO_PLUGIN_VERSION, start_if_small, claim_too_much, stop)
ENTRY(negating_plugin, SW_AIO_PLUGIN_VERSION, refuse_negated, finish_at_once, stop)
ENTRY(later_plugin, SW_AIO_PLUGIN_VERSION + 1, start_if_small, finish_at_once, stop)
ENTRY(partial_plugin, SW_AIO_PLUGIN_VERSION, start_if_small, NULL, stop)

sw_aio_plugin_entry no_plugin;
const sw_aio_plugin *no_plugin(void) {
    return NULL;
}
