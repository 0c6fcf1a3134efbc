/* Probes of what the machine offers. Each tries the real thing. */
#include <stdio.h>

#include <stepwell/capability.h>

#include "base/os_memory.h"
#include "base/sized.h"
#include "config/config.h"
#include "device/device.h"
#include "kernels/kernels.h"
#include "queue/queue.h"

/* Capabilities of one kind. `name` gives NULL past the last. */
typedef struct family {
    const char *kind;
    const char *(*name)(size_t index);
    sw_status (*probe)(sw_capability *capability);
} family;

static sw_status probe_isa(sw_capability *capability) {
    const sw_kernels *kernels;
    return sw_kernels_select(capability->name, &kernels);
}

static sw_status probe_engine(sw_capability *capability) {
    sw_queue_options options = {
        .asynchronous = true,
        .engine = capability->name,
        .block_size = SW_MIB,
        .queue_depth = SW_DEFAULT_QUEUE_DEPTH,
    };
    sw_queue *queue;
    SW_TRY(sw_queue_create(&options, &queue));
    sw_queue_close(queue);
    return SW_OK;
}

static const char *memory_name(size_t index) {
    return index == 0 ? "huge_pages" : NULL;
}

static sw_status probe_memory(sw_capability *capability) {
    (void)capability;
    return sw_os_check_huge_pages();
}

static sw_status probe_device(sw_capability *capability) {
    return sw_device_probe(capability->name, capability->detail, sizeof capability->detail);
}

static const family families[] = {
    {"isa", sw_kernels_name, probe_isa},
    {"io_engine", sw_engine_name, probe_engine},
    {"memory", memory_name, probe_memory},
    {"device", sw_device_kind_name, probe_device},
};

static size_t members(const family *of) {
    size_t count = 0;
    while (of->name(count))
        count++;
    return count;
}

size_t sw_capability_count(void) {
    size_t count = 0;
    for (size_t i = 0; i < SW_COUNT_OF(families); i++)
        count += members(&families[i]);
    return count;
}

sw_status sw_capability_probe(size_t index, sw_capability *capability) {
    if (index >= sw_capability_count())
        return sw_fail(SW_ERROR_ARGUMENT, "there is no capability %zu; pass an index below %zu",
                       index, sw_capability_count());
    const family *of = families;
    for (; index >= members(of); of++)
        index -= members(of);
    sw_capability found = {.kind = of->kind, .name = of->name(index)};
    found.available = of->probe(&found) == SW_OK;
    if (!found.available)
        snprintf(found.detail, sizeof found.detail, "%s", sw_last_error());
    return sw_sized_write(capability, &found, sizeof found, "sw_capability");
}
