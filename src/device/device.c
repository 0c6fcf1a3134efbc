#include "device/device.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "device/ascend/ascend_device.h"
#include "device/cuda/cuda_device.h"

typedef struct device_kind {
    const char *name;
    sw_status (*describe)(char *detail, size_t size);
    sw_status (*open)(int index, sw_device **device);
} device_kind;

static const device_kind KINDS[] = {
    {"cuda", sw_cuda_describe, sw_cuda_open},
    {"ascend", sw_ascend_describe, sw_ascend_open},
};

enum {
    MAX_INDEX_DIGITS = 6
};

static sw_status find_kind(const char *name, size_t length, const device_kind **kind) {
    for (size_t i = 0; i < SW_COUNT_OF(KINDS); i++) {
        *kind = &KINDS[i];
        if (strlen(KINDS[i].name) == length && memcmp(KINDS[i].name, name, length) == 0)
            return SW_OK;
    }
    return sw_fail(SW_ERROR_ARGUMENT, "unknown kind of device in \"%s\"; use cuda or ascend", name);
}

static sw_status read_index(const char *name, const char *digits, int *index) {
    size_t length = strspn(digits, "0123456789");
    if (length == 0 || length > MAX_INDEX_DIGITS || digits[length])
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the device \"%s\" needs a number after its colon, as in cuda:0", name);
    *index = (int)strtol(digits, NULL, 10);
    return SW_OK;
}

const char *sw_device_kind_name(size_t index) {
    return index < SW_COUNT_OF(KINDS) ? KINDS[index].name : NULL;
}

sw_status sw_device_probe(const char *kind, char *detail, size_t size) {
    detail[0] = '\0';
    const device_kind *found;
    SW_TRY(find_kind(kind, strlen(kind), &found));
    return found->describe(detail, size);
}

sw_status sw_device_open(const char *name, sw_device **device) {
    *device = NULL;
    size_t length = strcspn(name, ":");
    const device_kind *kind;
    SW_TRY(find_kind(name, length, &kind));
    int index = 0;
    if (name[length])
        SW_TRY(read_index(name, name + length + 1, &index));
    return kind->open(index, device);
}

sw_status sw_device_record(sw_device *device, sw_device_stream *stream, sw_device_event *event) {
    if (device->ops->event_record(device, stream, event) == SW_OK)
        return SW_OK;
    return device->ops->stream_wait(device, stream);
}

sw_status sw_device_follow(sw_device *device, sw_device_stream *stream, sw_device_event *event) {
    if (device->ops->stream_follow(device, stream, event) == SW_OK)
        return SW_OK;
    return device->ops->event_wait(device, event);
}

sw_status sw_device_fail_full(const sw_device *device, size_t bytes) {
    return sw_fail(
        SW_ERROR_SYSTEM,
        "%s has no room for %s; lower device_mem_size or hbm_ratio, or free some of its memory",
        device->name, sw_size_text(bytes).text);
}

void sw_device_close(sw_device *device) {
    if (device)
        device->ops->close(device);
}
