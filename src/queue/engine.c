#include "queue/engine.h"

#include <string.h>

#include "base/numbers.h"

static const sw_engine *const engines[] = {
    &sw_engine_io_uring,
    &sw_engine_libaio,
    &sw_engine_threads,
};

const sw_engine *sw_engine_at(size_t index) {
    return index < SW_COUNT_OF(engines) ? engines[index] : NULL;
}

const char *sw_engine_name(size_t index) {
    const sw_engine *engine = sw_engine_at(index);
    return engine ? engine->name : NULL;
}

const sw_engine *sw_engine_named(const char *name) {
    for (size_t i = 0; i < SW_COUNT_OF(engines); i++)
        if (strcmp(engines[i]->name, name) == 0)
            return engines[i];
    return NULL;
}

size_t sw_engine_footprint(uint32_t depth) {
    size_t most = sw_engine_plugin.state_bytes;
    for (size_t i = 0; i < SW_COUNT_OF(engines); i++) {
        size_t mapped = engines[i]->mapped_bytes ? engines[i]->mapped_bytes(depth) : 0;
        most = sw_max(most, engines[i]->state_bytes + mapped);
    }
    return most;
}
