#include "checkpoint/format.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/os_folder.h"

static bool ends_with(const char *path, const char *ending) {
    size_t length = strlen(path);
    return length >= strlen(ending) && strcasecmp(path + length - strlen(ending), ending) == 0;
}

static sw_format guess(const char *path) {
    bool is_folder = false;
    if (sw_os_path_inspect(path, &is_folder, NULL) == 0 && is_folder)
        return SW_FORMAT_FOLDER;
    if (ends_with(path, ".safetensors"))
        return SW_FORMAT_SAFETENSORS;
    return ends_with(path, ".ckpt") ? SW_FORMAT_MINDSPORE : SW_FORMAT_FOLDER;
}

sw_status sw_format_choose(const char *path, sw_format format, const sw_format_driver **driver) {
    static const sw_format_driver *const drivers[] = {
        [SW_FORMAT_FOLDER] = &sw_folder_driver,
        [SW_FORMAT_SAFETENSORS] = &sw_safetensors_driver,
        [SW_FORMAT_MINDSPORE] = &sw_mindspore_driver,
    };
    if (!path || !*path)
        return sw_fail(SW_ERROR_ARGUMENT, "the path is NULL or empty; pass the checkpoint's");
    if ((unsigned)format >= SW_COUNT_OF(drivers))
        return sw_fail(SW_ERROR_ARGUMENT, "the format is %d; use one of SW_FORMAT_*", (int)format);
    *driver = drivers[format == SW_FORMAT_AUTO ? guess(path) : format];
    return SW_OK;
}

sw_status sw_shard_check(uint32_t shard, uint32_t shards) {
    if (shard < shards && shards <= SW_MAX_SHARDS)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT,
                   "there is no shard %" PRIu32 " of %" PRIu32
                   "; count from 0, among 1 to %d shards",
                   shard, shards, SW_MAX_SHARDS);
}
