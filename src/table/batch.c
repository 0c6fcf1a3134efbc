#include "table/batch.h"

#include <inttypes.h>

#include "table/store.h"

static sw_status check_narrow_keys(const sw_batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        if (batch->keys[i] < INT32_MIN || batch->keys[i] > INT32_MAX)
            return sw_fail(SW_ERROR_ARGUMENT,
                           "key %" PRId64 " at position %zu does not fit int32; make the table "
                           "with int64 keys",
                           batch->keys[i], i);
    return SW_OK;
}

static sw_status check_bags(const sw_batch *batch) {
    if (batch->mode != SW_POOL_SUM && batch->mode != SW_POOL_MEAN)
        return sw_fail(SW_ERROR_ARGUMENT, "the pooling mode is %d; use SW_POOL_SUM or SW_POOL_MEAN",
                       (int)batch->mode);
    SW_TRY(sw_batch_check_array(batch, batch->offsets, "offsets"));
    if (batch->bags == 0 ? batch->count > 0 : batch->offsets[0] != 0)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "`offsets` does not begin with 0; give each bag's start, so that every key "
                       "is in a bag");
    for (size_t bag = 1; bag < batch->bags; bag++) {
        int64_t start = batch->offsets[bag];
        if (start < batch->offsets[bag - 1] || start > (int64_t)batch->count)
            return sw_fail(SW_ERROR_ARGUMENT,
                           "offsets[%zu] is %" PRId64 "; it must lie between the one before, "
                           "%" PRId64 ", and the number of keys, %zu",
                           bag, start, batch->offsets[bag - 1], batch->count);
    }
    return SW_OK;
}

sw_status sw_batch_check(const sw_table *table, const sw_batch *batch) {
    SW_TRY(sw_table_check(table));
    if (batch->count > SW_MAX_BATCH || batch->bags > SW_MAX_BATCH)
        return sw_fail(SW_ERROR_ARGUMENT, "a batch of %s is too large; pass at most %s at a time",
                       sw_count_text(sw_max(batch->count, batch->bags)).text,
                       sw_count_text(SW_MAX_BATCH).text);
    if (!batch->keys && batch->count > 0)
        return sw_fail(SW_ERROR_ARGUMENT, "`keys` is NULL; pass an array of %zu", batch->count);
    if (table->spec.options.key_dtype == SW_INT32)
        SW_TRY(check_narrow_keys(batch));
    return batch->pooled ? check_bags(batch) : SW_OK;
}

sw_status sw_batch_check_array(const sw_batch *batch, const void *array, const char *name) {
    if (array || (batch->pooled ? batch->bags : batch->count) == 0)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT, "`%s` is NULL; pass an array with an item for each %s", name,
                   batch->pooled ? "bag" : "key");
}

size_t sw_first_bag_from(const sw_batch *batch, size_t position) {
    size_t low = 0;
    size_t high = batch->bags;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((size_t)batch->offsets[middle] < position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
