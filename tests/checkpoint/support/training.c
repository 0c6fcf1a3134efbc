#include "training.h"

#include <xxhash.h>

team open_team(sw_context *context, sw_table_options options, uint32_t shards) {
    team t = {.shards = shards};
    for (uint32_t shard = 0; shard < shards; shard++)
        t.tables[shard] = open_table(context, options);
    return t;
}

team load_team(sw_context *context, const char *path, uint32_t shards) {
    team t = {.shards = shards};
    for (uint32_t shard = 0; shard < shards; shard++)
        OK(try_load(context, path, LOADING(.shard = shard, .shards = shards), &t.tables[shard]));
    return t;
}

void close_team(team t) {
    for (uint32_t shard = 0; shard < t.shards; shard++)
        sw_table_close(t.tables[shard]);
}

static int64_t key_of(sw_dtype key_dtype, size_t id) {
    static const int64_t extremes[] = {0,         -1,        -2,        -5,       -7,
                                       INT32_MIN, INT32_MAX, INT64_MIN, INT64_MAX};
    if (key_dtype == SW_INT32)
        return id < COUNT_OF(extremes) - 2 ? extremes[id] : (int32_t)key_at(id);
    return id < COUNT_OF(extremes) ? extremes[id] : key_at(id);
}

/* Draws the step's keys, and keeps this shard's. Low ids are common, and high ones rare enough to
 * wait for admission and to expire. */
static size_t draw_keys(rng *random, size_t ids, sw_dtype key_dtype, uint32_t shard,
                        uint32_t shards, int64_t *keys, size_t draws) {
    size_t count = 0;
    for (size_t i = 0; i < draws; i++) {
        uint32_t owner;
        keys[count] = key_of(key_dtype, random_below(random, 1 + random_below(random, ids)));
        OK(sw_shard_keys(&keys[count], 1, shards, &owner));
        count += owner == shard;
    }
    return count;
}

static uint64_t take_step(team t, uint32_t shard, size_t step, size_t ids) {
    sw_table *table = t.tables[shard];
    sw_table_options options = {.size = sizeof options};
    OK(sw_table_get_options(table, &options));
    size_t dim = dim_of(&options);
    rng random = {scramble(step) + chosen_seed()};
    int64_t *keys = NEW(int64_t, ids);
    size_t count = draw_keys(&random, ids, options.key_dtype, shard, t.shards, keys, ids / 4);
    float *rows = new_rows(count, dim);

    uint64_t trace = 0;
    OK(sw_table_get(table, keys, count, true, rows));
    for (size_t i = 0; i < count; i++) {
        trace += XXH3_64bits_withSeed(rows + i * dim, dim * sizeof(float), (uint64_t)keys[i]);
        random_floats(&(rng){(uint64_t)keys[i] + step}, rows + i * dim, dim);
    }
    if (options.optimizer && step % 5 != 4)
        OK(sw_table_apply_gradients(table, keys, count, rows, NULL));
    else
        OK(sw_table_put(table, keys, count, rows, NULL));
    if (options.optimizer && step % 7 == 3)
        OK(sw_table_set_lr(table, 0.1 / (double)step));
    count = draw_keys(&random, ids, options.key_dtype, shard, t.shards, keys, ids / 64);
    OK(sw_table_erase(table, keys, count));
    free(rows);
    free(keys);

    sw_table_stats stats = table_stats(table);
    return trace + stats.rows * scramble(1) + stats.pending_keys * scramble(2);
}

uint64_t train_team(team t, lesson l) {
    uint64_t trace = 0;
    for (size_t step = l.first; step < l.first + l.steps; step++) {
        for (uint32_t shard = 0; shard < t.shards; shard++)
            trace += take_step(t, shard, step, l.keys);
        trace = scramble(trace) + table_stats(t.tables[t.shards - 1]).clock;
    }
    for (uint32_t shard = 0; shard < t.shards; shard++)
        trace += digest_of(t.tables[shard]);
    return trace;
}

uint64_t train(sw_table *table, lesson l) {
    return train_team((team){1, {table}}, l);
}

lesson next_lesson(lesson l) {
    l.first += l.steps;
    return l;
}

sw_table_options rich_options(size_t dim) {
    static sw_optimizer adam;
    adam = optimizer_of(SW_OPTIMIZER_ADAM, 0.05);
    sw_table_options options = options_of(dim, &adam);
    options.permit_filter_value = 3;
    options.evict_filter_value = 4;
    options.seed = 7;
    return options;
}
