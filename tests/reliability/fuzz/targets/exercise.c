#include "exercise.h"

#include <xxhash.h>

sw_context *shared_context(void) {
    static sw_context *context;
    if (!context)
        context = open_context_with(
            (setup){.host = 4 * MIB, .engine = "blocking", .folder = ".", .threads = 1});
    return context;
}

static bool says(const char *words) {
    return strstr(sw_last_error(), words) != NULL;
}

/* A row may be sound, and too wide for the budget. */
static bool lacks_room(sw_status status) {
    return (status == SW_ERROR_BUDGET && says("offload_")) ||
           (status == SW_ERROR_ARGUMENT && says("host_mem_block_size")) ||
           (status == SW_ERROR_UNAVAILABLE && says("rows must be under"));
}

void expect_refusal(sw_status status, const char *path) {
    if (status == SW_ERROR_UNAVAILABLE && says("format version"))
        expect_message(path);
    else if (!lacks_room(status))
        FAILS(status, SW_ERROR_CORRUPT, path);
}

static uint64_t add_bytes(uint64_t hash, const void *bytes, size_t size) {
    return XXH3_64bits_withSeed(bytes, size, hash);
}

/* Tables */

/* Whatever the shards that were saved, those that are loaded share all keys among them. */
static void expect_shards_make_whole(sw_checkpoint *checkpoint, const char *name, summary whole) {
    summary sum = {.clock = whole.clock};
    for (uint32_t shard = 0; shard < 2; shard++) {
        sw_table *table = load_named(checkpoint, name, LOADING(.shard = shard, .shards = 2));
        summary part = summary_of(table);
        sum.digest += part.digest;
        sum.rows += part.rows;
        sum.pending_keys += part.pending_keys;
        sw_table_close(table);
    }
    expect_summary(sum, whole);
}

static void expect_usable(sw_table *table, const sw_table_options *options) {
    const int64_t keys[] = {-15, -7, -2, 0, 1, 1, 2, 3};
    float *rows = new_rows(COUNT_OF(keys), dim_of(options));
    uint64_t expired;
    OK(sw_table_get(table, keys, COUNT_OF(keys), true, rows));
    if (options->optimizer)
        OK(sw_table_apply_gradients(table, keys, COUNT_OF(keys), rows, NULL));
    if (options->evict_filter_value > 0)
        OK(sw_table_evict(table, &expired));
    free(rows);
}

static sw_status try_table(sw_checkpoint *checkpoint, const sw_object_info *object,
                           uint64_t *hash) {
    sw_table *table = NULL;
    sw_status status = sw_checkpoint_load_table(checkpoint, object->name, NULL, &table);
    if (status != SW_OK) {
        assert_null(table);
        return status;
    }
    summary whole = summary_of(table);
    AT_MOST(whole.rows, object->rows);
    expect_shards_make_whole(checkpoint, object->name, whole);
    expect_usable(table, object->options);
    OK(sw_checkpoint_restore_table(checkpoint, object->name, NULL, table));
    expect_summary(summary_of(table), whole);
    sw_table_close(table);
    *hash = add_bytes(*hash, &whole, sizeof whole);
    return SW_OK;
}

/* Arrays */

static sw_status try_array(sw_checkpoint *checkpoint, const sw_object_info *object,
                           uint64_t *hash) {
    char *bytes = NEW(char, object->bytes);
    sw_tensor *tensor = NULL;
    sw_status read = sw_checkpoint_read_array(checkpoint, object->name, NULL, bytes, object->bytes);
    sw_status status = sw_checkpoint_load_tensor(checkpoint, object->name, NULL, &tensor);
    assert_int_equal(status, read);
    if (status == SW_OK) {
        char *again = NEW(char, object->bytes);
        OK(sw_tensor_read(tensor, 0, object->bytes, again));
        assert_memory_equal(again, bytes, object->bytes);
        *hash = add_bytes(*hash, bytes, object->bytes);
        free(again);
    }
    sw_tensor_close(tensor);
    free(bytes);
    return status;
}

/* Checkpoints */

/* Returns what verifying it gave. */
static sw_status try_object(sw_checkpoint *checkpoint, const char *path, size_t index,
                            finding *found) {
    sw_object_info object = {.size = sizeof object};
    sw_status verified = sw_checkpoint_get_object(checkpoint, index, &object);
    if (verified != SW_OK) {
        expect_refusal(verified, path);
        found->loads = false;
        return verified;
    }
    /* A caller sizes its buffers by this. */
    AT_MOST(object.bytes, list_files(path).bytes);
    verified = sw_checkpoint_verify_object(checkpoint, object.name, NULL);
    if (verified != SW_OK)
        expect_refusal(verified, path);

    uint64_t *hash = &found->fingerprint;
    *hash = add_bytes(*hash + object.dtype, object.name, strlen(object.name));
    *hash = add_bytes(*hash + object.kind, object.shape, object.rank * sizeof *object.shape);
    sw_status loaded =
        (object.kind == SW_OBJECT_TABLE ? try_table : try_array)(checkpoint, &object, hash);
    if (loaded != SW_OK)
        expect_refusal(loaded, path);
    /* Only an index of the keys can tell how many of them differ, and verifying builds none. */
    if (loaded == SW_OK)
        OK(verified);
    else if (verified == SW_OK && !lacks_room(loaded))
        expect_message("has other keys than it states");
    found->loads &= loaded == SW_OK;
    found->has_increments |= object.increments > 0;
    return verified;
}

finding examine(const char *path) {
    sw_checkpoint *checkpoint = NULL;
    sw_status status = sw_checkpoint_open(shared_context(), path, SW_FORMAT_AUTO, &checkpoint);
    if (status != SW_OK) {
        expect_refusal(status, path);
        assert_null(checkpoint);
        return (finding){.loads = false};
    }
    sw_checkpoint_info info = info_of(checkpoint);
    finding found = {.loads = true};
    if (info.metadata)
        found.fingerprint = add_bytes(1, info.metadata, strlen(info.metadata));
    bool sound = true;
    for (size_t i = 0; i < info.objects; i++)
        sound &= try_object(checkpoint, path, i, &found) == SW_OK;
    sw_checkpoint_close(checkpoint);
    assert_int_equal(verify(shared_context(), path) == SW_OK, sound);

    sw_context_stats stats = context_stats(shared_context());
    assert_int_equal(stats.tensor_bytes, 0);
    AT_MOST(stats.host_peak_bytes, stats.host_budget_bytes);
    return found;
}

finding exercise(const char *path, uint64_t choice) {
    static const char *const copies[] = {"copy.ckpt", "copy.safetensors", "copy"};
    finding found = examine(path);
    if (!found.loads)
        return found;
    const char *copy = copies[choice % COUNT_OF(copies)];
    bool keeps_all = copy != copies[0];
    sw_status status = sw_checkpoint_convert(shared_context(), path, copy, NULL);
    if (status == SW_ERROR_ARGUMENT && !keeps_all) {
        expect_message("MindSpore");
    } else if (!lacks_room(status)) {
        OK(status);
        finding copied = examine(copy);
        assert_true(!keeps_all || (copied.loads && copied.fingerprint == found.fingerprint));
        assert_true(copied.loads || says("host_mem_block_size") || says("offload_"));
    }
    remove_tree(copy);
    return found;
}
