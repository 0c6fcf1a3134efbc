/* The hashes that are formats: keys from strings, and the shard that owns a key. */
#include <string.h>
#include <xxhash.h>

#include <stepwell/table.h>

#include "base/error.h"
#include "base/numbers.h"

int64_t sw_hash_key(const char *text, size_t length) {
    return (int64_t)XXH3_64bits(text, length);
}

sw_status sw_hash_keys(const char *const *texts, const size_t *lengths, size_t count,
                       int64_t *keys) {
    if (count > 0 && (!texts || !keys))
        return sw_fail(SW_ERROR_ARGUMENT, "`texts` or `keys` is NULL; pass two arrays of %zu",
                       count);
    for (size_t i = 0; i < count; i++) {
        if (!texts[i] && (!lengths || lengths[i] > 0))
            return sw_fail(SW_ERROR_ARGUMENT, "texts[%zu] is NULL; pass a string", i);
        keys[i] = sw_hash_key(texts[i], lengths ? lengths[i] : strlen(texts[i]));
    }
    return SW_OK;
}

sw_status sw_shard_keys(const int64_t *keys, size_t count, uint32_t shards, uint32_t *owners) {
    if (shards == 0)
        return sw_fail(SW_ERROR_ARGUMENT, "`shards` is 0; pass at least 1");
    if (count > 0 && (!keys || !owners))
        return sw_fail(SW_ERROR_ARGUMENT, "`keys` or `owners` is NULL; pass two arrays of %zu",
                       count);
    for (size_t i = 0; i < count; i++)
        owners[i] = (uint32_t)sw_scale_hash(XXH3_64bits(&keys[i], sizeof *keys), shards);
    return SW_OK;
}
