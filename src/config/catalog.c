#include "config/catalog.h"

#include <string.h>

#include "base/sized.h"
#include "config/rules.h"
#include "config/text.h"
#include "config/value.h"

#define FIELD(field) .name = #field, .offset = offsetof(sw_config, field)
#define TEXT_OF(tokens) #tokens
#define VALUE_TEXT_OF(macro) TEXT_OF(macro)

static const char *const engines[] = {"auto", "io_uring", "libaio", "threads", NULL};
static const char *const tiers[] = {"cpu", "disk", NULL};

const sw_setting sw_catalog[] = {
    {
        FIELD(offload_cpu_size),
        .type = SW_SETTING_SIZE,
        .least = SW_LEAST_HOST_BUDGET,
        .most = SW_LARGEST_SIZE,
        .help = "host memory budget for rows, tensors, optimizer state, indexes and buffers; at "
                "least 1MB",
        .default_text = "half of the available memory, divided by LOCAL_WORLD_SIZE",
        .derive = sw_derive_cpu_size,
        .settle = sw_settle_cpu_size,
    },
    {
        FIELD(cpu_ratio),
        .type = SW_SETTING_NUMBER,
        .help = "scales the host budget, which must still come to 1MB; above 0 and at most 1",
        .default_text = "1",
        .settle = sw_settle_host_budget,
    },
    {
        FIELD(offload_path),
        .type = SW_SETTING_TEXT,
        .help = "folder for the swap files, created when needed",
        .default_text = "TMPDIR, else /var/tmp",
        .derive = sw_derive_path,
        .settle = sw_settle_path,
    },
    {
        FIELD(offload_disk_size),
        .type = SW_SETTING_SIZE,
        .most = SW_LARGEST_SIZE,
        .help = "disk budget for the swap files; with 0, nothing leaves memory",
        .default_text = "40% of the free space, divided by LOCAL_WORLD_SIZE",
        .derive = sw_derive_disk_size,
    },
    {
        FIELD(host_mem_block_size),
        .type = SW_SETTING_SIZE,
        .least = 1,
        .most = SW_LARGEST_SIZE,
        .help = "the unit in which tables take host memory, and the limit for a row with its "
                "optimizer state; tensors move 8 at a time; rounded up to a multiple of 4KB, then "
                "kept between 16KB and 1/16 of the host budget",
        .default_text = "1/1024 of the host budget, as a power of two from 32KB to 256KB",
        .derive = sw_derive_host_block_size,
        .settle = sw_settle_host_block_size,
    },
    {
        FIELD(enable_aio),
        .type = SW_SETTING_BOOLEAN,
        .help = "asynchronous I/O; with false, reads and writes block",
        .default_text = "true",
    },
    {
        FIELD(aio_block_size),
        .type = SW_SETTING_SIZE,
        .least = SW_SIZE_UNIT,
        .most = SW_GIB,
        .help = "largest single I/O request; from 4KB to 1GB, rounded down to a multiple of 4KB",
        .default_text = "1MB",
        .settle = sw_settle_aio_block_size,
    },
    {
        FIELD(aio_queue_depth),
        .type = SW_SETTING_INTEGER,
        .least = 1,
        .most = 32768, /* The largest ring that io_uring makes. */
        .help = "most I/O requests in flight, from 1 to 32768; the threads engine runs at most 64 "
                "at once",
        .default_text = VALUE_TEXT_OF(SW_DEFAULT_QUEUE_DEPTH),
    },
    {
        FIELD(auto_offload),
        .type = SW_SETTING_BOOLEAN,
        .help = "plan tensors' moves from the order of the last step; with false, the least "
                "recently used leave first",
        .default_text = "true",
    },
    {
        FIELD(offload_param),
        .type = SW_SETTING_TEXT,
        .optional = true,
        .choices = tiers,
        .help = "cpu or disk: where parameters rest between uses; unset, they stay in the highest "
                "tier that has room",
        .default_text = "unset",
    },
    {
        FIELD(offload_checkpoint),
        .type = SW_SETTING_TEXT,
        .optional = true,
        .choices = tiers,
        .help = "cpu or disk: where activations that are saved for the backward pass rest between "
                "uses; nothing to do with checkpoint files",
        .default_text = "unset",
    },
    {
        FIELD(aio_engine),
        .type = SW_SETTING_TEXT,
        .choices = engines,
        .help = "io_uring, libaio or threads, which is an error if it cannot start; auto takes the "
                "first of them that works",
        .default_text = "auto",
    },
    {
        FIELD(aio_plugin),
        .type = SW_SETTING_TEXT,
        .optional = true,
        .any_text = true,
        .help = "an I/O engine of your own, as LIBRARY[:ENTRY]; if it cannot load or start, a "
                "warning says why and aio_engine is used",
        .default_text = "unset",
    },
    {
        FIELD(device),
        .type = SW_SETTING_TEXT,
        .parse = sw_parse_device,
        .help = "the accelerator that is the top tier: none, cuda[:N] or ascend[:N], where N is 0 "
                "unless given; one that is unavailable is an error",
        .default_text = "none",
    },
    {
        FIELD(hbm_ratio),
        .type = SW_SETTING_NUMBER,
        .help = "device budget, as a share of the memory that is free there when the context is "
                "made; above 0 and at most 1",
        .default_text = "0.5",
    },
    {
        FIELD(device_mem_size),
        .type = SW_SETTING_SIZE,
        .most = SW_LARGEST_SIZE,
        .help =
            "device budget, in place of hbm_ratio's; at least 64KB, or 0 to take it from hbm_ratio",
        .default_text = "0",
    },
    {
        FIELD(enable_pinned_mem),
        .type = SW_SETTING_BOOLEAN,
        .help = "pin the host memory through which the device's copies go; with false, copies "
                "block and overlap nothing",
        .default_text = "true",
    },
    {
        FIELD(threads),
        .type = SW_SETTING_INTEGER,
        .least = 1,
        .most = SW_MOST_THREADS,
        .help = "worker threads, from 1 to 1024; past the first 32, one starts for each 12MB of "
                "the host budget, which is charged for its stack",
        .default_text = "the CPUs this process may use",
        .derive = sw_derive_threads,
    },
    {
        FIELD(cpu_size_configured),
        .type = SW_SETTING_BOOLEAN,
        .read_only = true,
        .help = "whether a call, a flag, the environment or a file set offload_cpu_size",
        .default_text = "false",
    },
};

_Static_assert(SW_COUNT_OF(sw_catalog) == SW_CATALOG_COUNT, "count every setting");

static size_t distance_to(const sw_setting *setting, const char *name) {
    /* A shortened name, such as cpu_size, is many edits from the one that it means. */
    return sw_part_of_word(name, setting->name) ? 0 : sw_word_distance(name, setting->name);
}

const sw_setting *sw_catalog_nearest(const char *name) {
    const sw_setting *nearest = sw_catalog;
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < SW_CATALOG_COUNT; i++) {
        size_t distance = distance_to(&sw_catalog[i], name);
        if (distance < least) {
            least = distance;
            nearest = &sw_catalog[i];
        }
    }
    return nearest;
}

static sw_status refuse_unknown(const char *name) {
    /* MindSpore's switches. The nearest name, auto_offload, means something else. */
    if (sw_same_word(name, "memory_offload") || sw_same_word(name, "enable_offload"))
        return sw_fail(SW_ERROR_ARGUMENT,
                       "unknown setting \"%s\"; leave it out, since offloading is always on", name);
    const sw_setting *nearest = sw_catalog_nearest(name);
    /* A name with under a third of its letters right is no slip of the hand. */
    if (3 * distance_to(nearest, name) > 2 * strnlen(name, 64))
        return sw_fail(SW_ERROR_ARGUMENT,
                       "unknown setting \"%.64s\"; `stepwell doctor --help` lists them all (none "
                       "is close; the nearest is %s)",
                       name, nearest->name);
    return sw_fail(SW_ERROR_ARGUMENT, "unknown setting \"%.64s\"; did you mean %s?", name,
                   nearest->name);
}

sw_status sw_catalog_find(const char *name, size_t *index) {
    if (!name)
        return sw_fail(SW_ERROR_ARGUMENT, "the setting's name is NULL; pass a name");
    for (size_t i = 0; i < SW_CATALOG_COUNT; i++) {
        if (sw_same_word(name, sw_catalog[i].name)) {
            *index = i;
            return SW_OK;
        }
    }
    return refuse_unknown(name);
}

size_t sw_setting_count(void) {
    return SW_CATALOG_COUNT;
}

sw_status sw_setting_describe(size_t index, sw_setting_info *info) {
    if (index >= SW_CATALOG_COUNT)
        return sw_fail(SW_ERROR_ARGUMENT, "there is no setting number %zu; pass one below %d",
                       index, SW_CATALOG_COUNT);
    const sw_setting *setting = &sw_catalog[index];
    sw_setting_info ours = {
        .name = setting->name,
        .help = setting->help,
        .default_help = setting->default_text,
        .type = setting->type,
        .read_only = setting->read_only,
    };
    return sw_sized_write(info, &ours, sizeof ours, "sw_setting_info");
}
