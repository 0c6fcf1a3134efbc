#include "checkpoint/load/loading.h"

#include <string.h>

#include "table/write/import.h"

size_t sw_loading_select(const sw_loading *loading, int64_t *keys, size_t count,
                         uint16_t *positions) {
    uint32_t owners[SW_CHUNK];
    bool all = loading->shards == 1 || sw_shard_keys(keys, count, loading->shards, owners) != SW_OK;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        keys[kept] = keys[i];
        positions[kept] = (uint16_t)i;
        kept += all || owners[i] == loading->shard;
    }
    return kept;
}

sw_status sw_loading_import(sw_loading *loading, int64_t *keys, size_t count, float *rows) {
    size_t dim = loading->table ? loading->table->spec.format.dim : 0;
    size_t kept = loading->shards == 1 ? count : 0;
    for (size_t first = 0; loading->shards > 1 && first < count; first += SW_CHUNK) {
        uint16_t positions[SW_CHUNK];
        size_t more =
            sw_loading_select(loading, keys + first, sw_min(count - first, SW_CHUNK), positions);
        for (size_t i = 0; i < more; i++, kept++) {
            keys[kept] = keys[first + i];
            if (rows)
                memmove(rows + kept * dim, rows + (first + positions[i]) * dim,
                        dim * sizeof(float));
        }
    }
    loading->rows_met += rows ? kept : 0;
    return loading->table ? sw_import_in_turn(loading->table, keys, kept, rows) : SW_OK;
}
