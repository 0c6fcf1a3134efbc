#include "story.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* Arrays */

story_array story_array_at(size_t number) {
    static const story_array odd[STORY_ARRAYS - SW_UTF32 - 1] = {
        {.name = "scalar", .dtype = SW_FLOAT64},
        {.name = "nothing", .dtype = SW_FLOAT32, .rank = 3, .shape = {2, 0, 3}},
        {.name = "half a byte over", .dtype = SW_FLOAT4_E2M1FN, .rank = 1, .shape = {3}},
        {.name = "__metadata__", .dtype = SW_INT16, .rank = 2, .shape = {3, 1}},
        {.name = "", .dtype = SW_INT8, .rank = 1, .shape = {1}},
        {.name = "../a \"b\"\\\n\t\x01", .dtype = SW_INT32, .rank = 1, .shape = {2}},
        /* In the single file, this takes the name of a table's column. */
        {.name = "sgd.values", .dtype = SW_FLOAT16, .rank = 1, .shape = {5}},
    };
    story_array array = {.dtype = (sw_dtype)number, .rank = 2, .shape = {2, 4}};
    if (number <= SW_UTF32)
        array.name = sw_dtype_name(array.dtype);
    else
        array = odd[number - SW_UTF32 - 1];
    size_t bits = sw_dtype_bits(array.dtype);
    for (size_t axis = 0; axis < array.rank; axis++)
        bits *= array.shape[axis];
    array.bytes = (bits + 7) / 8;
    for (size_t i = 0; i < array.bytes; i++) {
        bool blank = array.dtype == SW_UTF32 && i % 4 > 0;
        size_t range = array.dtype == SW_BOOL ? 2 : 256;
        array.data[i] = blank ? 0 : (unsigned char)((37 * i + 11 * number + 1) % range);
    }
    return array;
}

void story_save_tensors(sw_context *context, const char *path) {
    sw_saver *saver;
    OK(sw_saver_create(context, &saver));
    sw_tensor *tensors[STORY_ARRAYS + 1];
    for (size_t i = 0; i < STORY_ARRAYS; i++) {
        story_array array = story_array_at(i);
        sw_tensor_options options = {.size = sizeof options, .role = (sw_role)(i % STORY_ROLES)};
        OK(sw_tensor_create(context, array.dtype, array.rank, array.shape, &options, &tensors[i]));
        OK(sw_tensor_write(tensors[i], 0, i > 0 ? array.bytes : 0, array.data));
        OK(sw_saver_add_tensor(saver, array.name, tensors[i]));
    }
    /* Zeros, which make the earlier save's file worth keeping. */
    OK(sw_tensor_create(context, SW_UINT8, 1, (uint64_t[]){8 * KIB}, NULL, &tensors[STORY_ARRAYS]));
    OK(sw_saver_add_tensor(saver, "ballast", tensors[STORY_ARRAYS]));
    sw_save_options options = {.size = sizeof options, .incremental = true};
    OK(sw_saver_write(saver, path, &options));
    story_array first = story_array_at(0);
    OK(sw_tensor_write(tensors[0], 0, first.bytes, first.data));
    OK(sw_saver_write(saver, path, &options));
    sw_saver_close(saver);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        sw_tensor_close(tensors[i]);
}

/* Tables. No setting has its default in all of them. */

#define OPTIONS(...) \
    { .size = sizeof(sw_table_options), __VA_ARGS__ }
#define OPTIMIZER(name, ...)                                                   \
    .optimizer = &(const sw_optimizer) {                                       \
        .size = sizeof(sw_optimizer), .kind = SW_OPTIMIZER_##name, __VA_ARGS__ \
    }

const story_plan story_plans[STORY_TABLES] = {
    {"adam", 1, 3,
     OPTIONS(.value_rank = 2, .value_shape = {2, 3}, .key_dtype = SW_INT64,
             .default_value = SW_DEFAULT_NORMAL, .default_mean = 0.1, .default_std = 0.3,
             .permit_filter_value = 3, .evict_filter_value = 8, .seed = UINT64_MAX - 58,
             OPTIMIZER(ADAM, .lr = 0.02, .eps = 1e-3, .beta1 = 0.8, .beta2 = 0.95))},
    {"adagrad/shards", 3, 2,
     OPTIONS(.value_rank = 1, .value_shape = {3}, .key_dtype = SW_INT64, .value_dtype = SW_BFLOAT16,
             .default_value = SW_DEFAULT_UNIFORM, .default_low = -0.7, .default_high = 0.2,
             .permit_filter_value = 2, .evict_filter_value = 11, .seed = 2,
             OPTIMIZER(ADAGRAD, .lr = 0.3, .eps = 1e-2, .initial_accumulator_value = 0.4,
                       .lr_decay = 0.05))},
    {"ftrl \xe8\xa1\xa8 \xf0\x9f\x99\x82", 1, 1,
     OPTIONS(.value_rank = 1, .value_shape = {5}, .key_dtype = SW_INT32, .value_dtype = SW_FLOAT16,
             .default_value = SW_DEFAULT_CONSTANT, .default_constant = 1.0 / 3,
             .missing_value = SW_MISSING_ZEROS, .permit_filter_value = 3, .seed = 3,
             OPTIMIZER(FTRL, .lr = 0.6, .initial_accumulator_value = 0.2,
                       .learning_rate_power = -0.6, .l1_regularization_strength = 0.01,
                       .l2_regularization_strength = 0.02,
                       .l2_shrinkage_regularization_strength = 0.03, .beta = 0.04))},
    {"rowwise_adagrad", 1, 1,
     OPTIONS(.value_rank = 1, .value_shape = {4}, .key_dtype = SW_INT32,
             .default_value = SW_DEFAULT_NORMAL, .default_std = 1, .permit_filter_value = 1,
             .evict_filter_value = 10, .seed = 4,
             OPTIMIZER(ROWWISE_ADAGRAD, .lr = 0.1, .eps = 1e-4, .initial_accumulator_value = 0.7))},
    {"sgd", 1, 1,
     OPTIONS(.key_dtype = SW_INT64, .default_value = SW_DEFAULT_UNIFORM, .default_high = 2,
             .permit_filter_value = 1, OPTIMIZER(SGD, .lr = 0.7, .maximize = true))},
    {"no optimizer", 1, 1,
     OPTIONS(.value_rank = 1, .value_shape = {5}, .key_dtype = SW_INT64,
             .default_value = SW_DEFAULT_ROW,
             .default_row = (const float[]){INFINITY, -INFINITY, NAN, -0.0F, 0.1F},
             .permit_filter_value = 1)},
    {"empty", 1, 0,
     OPTIONS(.value_rank = 1, .value_shape = {2}, .key_dtype = SW_INT64,
             .default_value = SW_DEFAULT_CONSTANT, .default_constant = -INFINITY,
             .permit_filter_value = SW_MAX_FILTER_VALUE,
             .evict_filter_value = SW_MAX_FILTER_VALUE)},
};

int64_t story_key(const story_plan *plan, size_t number) {
    bool wide = plan->options.key_dtype == SW_INT64;
    const int64_t ends[] = {wide ? INT64_MIN : INT32_MIN, wide ? INT64_MAX : INT32_MAX};
    if (number == 10 || number == 11)
        return ends[number - 10];
    int64_t near_zero = (int64_t)number - 15;
    return wide && number >= 20 ? near_zero * INT64_C(0x123456789abcde) : near_zero;
}

static uint32_t owner_of(const story_table *table, int64_t key) {
    uint32_t owner;
    OK(sw_shard_keys(&key, 1, table->shards, &owner));
    return owner;
}

typedef enum call {
    LOOK_UP,
    ERASE,
    PUT,
    UPDATE, /* A put, where there is no optimizer. */
} call;

#define KEY(number) (UINT64_C(1) << (number))

/* Calls every shard with its share of the keys whose numbers are bits of `chosen`. */
static void make(const story_table *table, call what, uint64_t chosen) {
    size_t dim = dim_of(&table->plan->options);
    for (uint32_t shard = 0; shard < table->shards; shard++) {
        sw_table *part = table->parts[shard];
        uint64_t clock = table_stats(part).clock;
        int64_t keys[STORY_KEYS];
        float rows[STORY_KEYS * STORY_MOST_DIM];
        size_t count = 0;
        for (size_t number = 0; number < STORY_KEYS; number++) {
            keys[count] = story_key(table->plan, number);
            for (size_t i = 0; i < dim; i++)
                rows[count * dim + i] = (float)((7 * number + 5 * i + 3 * clock) % 23) / 10 - 1;
            count += (chosen & KEY(number)) && owner_of(table, keys[count]) == shard;
        }
        if (what == LOOK_UP)
            OK(sw_table_get(part, keys, count, true, rows));
        else if (what == ERASE)
            OK(sw_table_erase(part, keys, count));
        else if (what == PUT || !table->plan->options.optimizer)
            OK(sw_table_put(part, keys, count, rows, NULL));
        else
            OK(sw_table_apply_gradients(part, keys, count, rows, NULL));
    }
}

/* Keys 28 and 29 stay the oldest. Any other key n below 32 is looked up 1 + n % 4 times. */
static void fill_table(const story_table *table) {
    const uint64_t oldest = KEY(28) | KEY(29);
    make(table, PUT, KEY(29));
    make(table, LOOK_UP, KEY(28));
    make(table, PUT, KEY(0));
    const uint64_t looked_up[] = {0xffffffff, 0xeeeeeeee, 0xcccccccc, 0x88888888};
    for (size_t step = 0; step < COUNT_OF(looked_up); step++) {
        make(table, LOOK_UP, looked_up[step] & ~oldest);
        make(table, UPDATE, (UINT64_C(0x0ccc0ccf) >> step % 2) & ~oldest);
    }
}

/* The last shard takes and erases a key for which the first keeps a row. */
static void stray(const story_table *table) {
    size_t number = 7;
    while (owner_of(table, story_key(table->plan, number)) != 0)
        number += 4;
    int64_t key = story_key(table->plan, number);
    assert_true(has_row(table->parts[0], key));
    OK(sw_table_get(table->parts[table->shards - 1], &key, 1, true, (float[STORY_MOST_DIM]){0}));
    OK(sw_table_erase(table->parts[table->shards - 1], &key, 1));
}

/* Rows and a count are erased, a count grows, another becomes a row, and rows change. */
static void change_table(const story_table *table) {
    make(table, ERASE, KEY(2) | KEY(3) | KEY(4));
    make(table, LOOK_UP, KEY(5) | KEY(8));
    make(table, UPDATE, KEY(5) | KEY(6));
    if (table->shards > 1)
        stray(table);
}

/* An erased key is admitted again, a row becomes a count, a row starts afresh, and the oldest keys
 * expire. */
static void change_table_again(const story_table *table) {
    make(table, ERASE, KEY(6) | KEY(7));
    make(table, LOOK_UP, KEY(3) | KEY(6));
    make(table, LOOK_UP, KEY(3));
    make(table, LOOK_UP, KEY(3));
    make(table, PUT, KEY(7));
    make(table, UPDATE, KEY(3));
    make(table, PUT, 0);
    uint64_t expired;
    OK(sw_table_evict(table->parts[0], &expired));
    assert_int_equal(expired, 1);
}

void story_play(sw_context *context, const char *folder, story_table tables[STORY_TABLES]) {
    void (*const chapters[])(const story_table *) = {fill_table, change_table, change_table_again};
    for (size_t i = 0; i < STORY_TABLES; i++) {
        tables[i] = (story_table){&story_plans[i], folder ? story_plans[i].shards : 1, {NULL}};
        for (uint32_t shard = 0; shard < tables[i].shards; shard++)
            tables[i].parts[shard] = open_table(context, story_plans[i].options);
    }
    for (size_t chapter = 0; chapter < COUNT_OF(chapters); chapter++) {
        for (size_t i = 0; i < STORY_TABLES; i++) {
            if (chapter < story_plans[i].saves)
                chapters[chapter](&tables[i]);
            else /* The clock passes that of the table's last save. */
                make(&tables[i], UPDATE, 0);
        }
        if (folder)
            story_save(context, folder, tables);
    }
}

void story_save(sw_context *context, const char *path, const story_table tables[STORY_TABLES]) {
    sw_saver *saver;
    OK(sw_saver_create(context, &saver));
    OK(sw_saver_set_metadata(saver, STORY_METADATA));
    story_array arrays[STORY_ARRAYS];
    for (size_t i = 0; i < STORY_ARRAYS; i++) {
        arrays[i] = story_array_at(i);
        OK(sw_saver_add_array(saver, arrays[i].name, arrays[i].dtype, arrays[i].rank,
                              arrays[i].shape, arrays[i].data));
    }
    for (const story_table *table = tables; table < tables + STORY_TABLES; table++)
        for (uint32_t shard = 0; shard < table->shards; shard++)
            OK(sw_saver_add_shard(saver, table->plan->name, table->parts[shard], shard,
                                  table->shards));
    OK(sw_saver_write(saver, path,
                      &(sw_save_options){.size = sizeof(sw_save_options), .incremental = true}));
    sw_saver_close(saver);
}

void story_close(story_table tables[STORY_TABLES]) {
    for (size_t i = 0; i < STORY_TABLES; i++)
        for (uint32_t shard = 0; shard < tables[i].shards; shard++)
            sw_table_close(tables[i].parts[shard]);
}

void story_go_on(const story_table *table, unsigned step) {
    uint64_t chosen = step % 2 ? ~UINT64_C(0) : UINT64_C(0x3333333333333333);
    make(table, LOOK_UP, chosen);
    make(table, UPDATE, chosen);
}

void story_finish(const story_table *table, char line[64]) {
    uint64_t digests[2] = {0, 0};
    for (size_t when = 0; when < 2; when++) {
        for (unsigned step = 0; step < 6 * when; step++)
            story_go_on(table, step);
        for (uint32_t shard = 0; shard < table->shards; shard++)
            digests[when] += digest_of(table->parts[shard]);
    }
    (void)snprintf(line, 64, "%016" PRIx64 " %016" PRIx64 "\n", digests[0], digests[1]);
}
