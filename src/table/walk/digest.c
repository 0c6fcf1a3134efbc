/* A table's digest: the sum, modulo 2^64, of XXH3-64 of each row's stored values, seeded with its
 * key. */
#include <xxhash.h>

#include "table/device/fetch.h"
#include "table/log/scan.h"

typedef struct digest_sum {
    const sw_table *table;
    uint64_t value;
} digest_sum;

static void add_row(void *user, int64_t key, const void *row) {
    digest_sum *sum = user;
    sum->value += XXH3_64bits_withSeed(row, sum->table->spec.format.value_bytes, (uint64_t)key);
}

static void add_slot(void *user, uint64_t slot) {
    digest_sum *sum = user;
    const sw_cache *cache = &sum->table->cache;
    add_row(sum, sw_slot_tag(cache, slot)->key, sw_slot_row(cache, slot));
}

static sw_status add_record(void *user, int64_t key, uint64_t place, const char *record) {
    digest_sum *sum = user;
    const sw_log *log = &sum->table->log;
    if (!sw_record_is_valid(log, record, key, sw_log_seal_at(log, place)))
        return sw_record_damaged(log, key);
    add_row(sum, key, record + SW_RECORD_KEY_BYTES);
    return SW_OK;
}

sw_status sw_table_digest(sw_table *table, uint64_t *digest) {
    SW_TRY(sw_table_check(table));
    if (!digest)
        return sw_fail(SW_ERROR_ARGUMENT, "`digest` is NULL; pass where to put it");
    digest_sum sum = {table, 0};
    sw_fair_lock_acquire(&table->context->lock);
    sw_status status = sw_fetch_each(table, add_row, &sum);
    sw_cache_each(&table->cache, add_slot, &sum);
    for (uint32_t segment = 0; segment < table->log.known && status == SW_OK; segment++)
        if (sw_log_segment(&table->log, segment)->in_use)
            status = sw_scan_segment(table, segment, add_record, &sum);
    sw_fair_lock_release(&table->context->lock);
    if (status == SW_OK)
        *digest = sum.value;
    return status;
}
