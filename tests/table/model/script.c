#include "script.h"

enum {
    LARGEST_DIM = 200
};

#define RECIPE(keys, values, optimizer, first, missing, permit, evict, ...)   \
    {                                                                         \
        SW_##keys, SW_##values, SW_OPTIMIZER_##optimizer, SW_DEFAULT_##first, \
            SW_MISSING_##missing, permit, evict, {                            \
            __VA_ARGS__                                                       \
        }                                                                     \
    }

static const struct recipe {
    sw_dtype key_dtype;
    sw_dtype value_dtype;
    sw_optimizer_kind optimizer;
    sw_default_value default_value;
    sw_missing_value missing_value;
    uint64_t permit;
    uint64_t evict;
    size_t axes[4]; /* Up to the first 0. */
} recipes[SHAPES] = {
    RECIPE(INT64, FLOAT32, ADAGRAD, NORMAL, DEFAULT, 1, 0, 64),
    RECIPE(INT64, FLOAT32, ADAM, UNIFORM, ZEROS, 3, 9, 4, 12),
    RECIPE(INT32, FLOAT16, ROWWISE_ADAGRAD, NORMAL, DEFAULT, 2, 0, 129),
    RECIPE(INT64, FLOAT32, FTRL, CONSTANT, DEFAULT, 1, 4, 0),
    RECIPE(INT64, BFLOAT16, SGD, ROW, DEFAULT, 1, 15, LARGEST_DIM),
    RECIPE(INT32, FLOAT32, FTRL, NORMAL, ZEROS, 1, 0, 2, 3, 7),
    RECIPE(INT64, FLOAT32, NONE, UNIFORM, DEFAULT, 4, 0, 100),
    RECIPE(INT64, BFLOAT16, ADAM, NORMAL, DEFAULT, 2, 1, 3),
    RECIPE(INT64, FLOAT16, ADAGRAD, CONSTANT, ZEROS, 1, 0, 77),
    RECIPE(INT64, FLOAT32, SGD, NORMAL, DEFAULT, 2, 25, 128),
    RECIPE(INT64, FLOAT32, ROWWISE_ADAGRAD, ROW, ZEROS, 1, 0, 96),
    RECIPE(INT32, FLOAT16, NONE, UNIFORM, DEFAULT, 1, 6, 16),
};

static void make_shape(size_t index, shape *made) {
    static float default_row[LARGEST_DIM];
    random_floats(&(rng){0}, default_row, LARGEST_DIM);

    const struct recipe *recipe = &recipes[index];
    made->optimizer = optimizer_of(recipe->optimizer, 0.05);
    made->optimizer.lr_decay = 0.01;
    made->optimizer.l1_regularization_strength = 0.1;
    sw_table_options *options = &made->options;
    *options = options_of(1, recipe->optimizer == SW_OPTIMIZER_NONE ? NULL : &made->optimizer);
    memcpy(options->value_shape, recipe->axes, sizeof recipe->axes);
    options->value_rank = 0;
    while (recipe->axes[options->value_rank])
        options->value_rank++;
    options->key_dtype = recipe->key_dtype;
    options->value_dtype = recipe->value_dtype;
    options->default_value = recipe->default_value;
    options->default_constant = 0.3;
    options->default_row = recipe->default_value == SW_DEFAULT_ROW ? default_row : NULL;
    options->missing_value = recipe->missing_value;
    options->permit_filter_value = recipe->permit;
    options->evict_filter_value = recipe->evict;
    options->seed = index;
    made->dim = dim_of(options);
}

const shape *shape_at(size_t index) {
    static shape shapes[SHAPES];
    if (!shapes[index].dim)
        make_shape(index, &shapes[index]);
    return &shapes[index];
}

/* The extreme keys have the lowest ids, which are drawn most often. The others form a dense run,
 * a run that differs only in its high bits, and a scatter. */
int64_t key_of(const shape *of, size_t id) {
    bool narrow = of->options.key_dtype == SW_INT32;
    const int64_t extremes[] = {
        0, -1, -2, -3, -4, narrow ? INT32_MIN : INT64_MIN, narrow ? INT32_MAX : INT64_MAX};
    if (id < COUNT_OF(extremes))
        return extremes[id];
    if (id % 3 == 0)
        return (int64_t)id;
    if (id % 3 == 1)
        return (int64_t)id << (narrow ? 18 : 50);
    return narrow ? -(int64_t)id * 104729 : (int64_t)scramble(id);
}

static const struct {
    const char *name;
    uint64_t share; /* Of 1,000 calls. */
} verbs[] = {
    [CREATE] = {"create", 10},
    [GET] = {"get", 220},
    [POOL] = {"pool", 120},
    [PUT] = {"put", 130},
    [IMPORT] = {"import", 30},
    [APPLY] = {"apply_gradients", 160},
    [APPLY_POOLED] = {"apply_pooled_gradients", 110},
    [ERASE] = {"erase", 60},
    [CONTAINS] = {"contains", 30},
    [CLEAR] = {"clear", 5},
    [EVICT] = {"evict", 25},
    [PREFETCH] = {"prefetch", 65},
    [SET_LR] = {"set_lr", 15},
    [DIGEST] = {"digest", 20},
};

const char *verb_name(verb of) {
    return verbs[of].name;
}

size_t bag_end(const call *c, size_t bag) {
    return bag + 1 < c->bags ? (size_t)c->offsets[bag + 1] : c->count;
}

static verb draw_verb(rng *random) {
    uint64_t ticket = random_below(random, 1000);
    verb drawn = CREATE;
    while (ticket >= verbs[drawn].share)
        ticket -= verbs[drawn++].share;
    return drawn;
}

/* The largest batches touch more rows than the least budget holds. */
static size_t draw_count(rng *random) {
    static const size_t limits[] = {1, 3, 20, 20, 100, 100, 400, 400, 400, 1200, 1200, 6000};
    return random_below(random, limits[random_below(random, COUNT_OF(limits))]);
}

static void draw_ids(rng *random, call *c) {
    uint64_t style = random_below(random, 8);
    size_t start = random_below(random, KEY_IDS);
    for (size_t i = 0; i < c->count; i++) {
        if (style == 0)
            c->ids[i] = (start + random_below(random, 3)) % KEY_IDS;
        else if (style <= 2)
            c->ids[i] = (start + i) % KEY_IDS;
        else if (style <= 4)
            c->ids[i] = random_below(random, KEY_IDS >> random_below(random, 10));
        else
            c->ids[i] = random_below(random, KEY_IDS);
    }
}

static int compare_offsets(const void *a, const void *b) {
    return (int)(*(const int64_t *)a - *(const int64_t *)b);
}

static void draw_bags(rng *random, call *c) {
    size_t limits[] = {2, c->count / 8 + 2, c->count + 5};
    c->bags = (c->count > 0) + random_below(random, limits[random_below(random, 3)]);
    c->offsets = NEW(int64_t, c->bags);
    for (size_t bag = 1; bag < c->bags; bag++)
        c->offsets[bag] = (int64_t)random_below(random, c->count + 1);
    qsort(c->offsets, c->bags, sizeof *c->offsets, compare_offsets);
    c->mode = random_below(random, 2) ? SW_POOL_SUM : SW_POOL_MEAN;
    if (random_below(random, 2)) {
        c->weights = NEW(float, c->count);
        random_floats(random, c->weights, c->count);
    }
}

static void draw_statuses(rng *random, call *c) {
    c->replace = random_below(random, 8) == 0;
    if (random_below(random, 4) == 0)
        return;
    c->packed = random_below(random, 2);
    c->statuses = NEW(int32_t, c->count);
    for (size_t i = 0; i < c->count; i++)
        c->statuses[i] = (int32_t)(scramble(random->state + c->ids[i]) % 3);
}

static void draw_arrays(rng *random, bool every_key, call *c) {
    c->count = every_key ? KEY_IDS : draw_count(random);
    c->ids = NEW(size_t, c->count);
    c->keys = NEW(int64_t, c->count);
    if (!every_key)
        draw_ids(random, c);
    for (size_t i = 0; i < c->count; i++) {
        c->ids[i] = every_key ? i : c->ids[i];
        c->keys[i] = key_of(c->shape, c->ids[i]);
    }
    if (c->verb == POOL || c->verb == APPLY_POOLED)
        draw_bags(random, c);
    if (c->verb == IMPORT)
        draw_statuses(random, c);
    if (c->verb == PUT || c->verb == IMPORT || c->verb == APPLY || c->verb == APPLY_POOLED) {
        size_t floats = (c->verb == APPLY_POOLED ? c->bags : c->count) * c->shape->dim;
        c->input = NEW(float, floats);
        random_floats(random, c->input, floats);
    }
}

call make_call(uint64_t seed, size_t number, size_t length, const shape *const *shapes) {
    static const verb ending[] = {DIGEST, GET, APPLY};
    rng random = {scramble(seed << 32 | number)};
    if (number < SLOTS)
        return (call){CREATE, number, .shape = shape_at((seed * SLOTS + number) % SHAPES)};

    size_t from_end = (length - 1 - number) / SLOTS;
    bool is_ending = from_end < COUNT_OF(ending);
    call c = {.verb = is_ending ? ending[from_end] : draw_verb(&random)};
    c.slot = is_ending ? number % SLOTS : random_below(&random, SLOTS);
    c.shape = c.verb == CREATE ? shape_at(random_below(&random, SHAPES)) : shapes[c.slot];
    if (!c.shape->options.optimizer &&
        (c.verb == APPLY || c.verb == APPLY_POOLED || c.verb == SET_LR))
        c.verb = is_ending ? CONTAINS : PUT;
    c.insert = !is_ending && random_below(&random, 4) != 0;
    c.lr = 0.01 * (double)(1 + random_below(&random, 10));
    draw_arrays(&random, is_ending, &c);
    return c;
}

static sw_status replace_table(const call *c, sw_context *context, sw_table **table) {
    sw_table *fresh;
    sw_status status = sw_table_create(context, &c->shape->options, &fresh);
    if (status == SW_OK) {
        sw_table_close(*table);
        *table = fresh;
    }
    return status;
}

static sw_status import(const call *c, sw_table *table) {
    size_t dim = c->shape->dim;
    float *rows = memcpy(new_rows(c->count, dim), c->input, c->count * dim * sizeof(float));
    size_t row_count = c->packed ? pack_rows(rows, dim, c->statuses, c->count) : c->count;
    sw_status status =
        sw_table_import(table, c->keys, c->count, rows, row_count, c->statuses, c->replace);
    free(rows);
    return status;
}

static sw_status call_table(const call *c, sw_table *table, outcome *result) {
    const table_calls *calls = calls_by(c->route);
    switch (c->verb) {
    case GET:
        return calls->get(table, c->keys, c->count, c->insert, result->rows);
    case POOL:
        return calls->pool(table, c->keys, c->count, c->offsets, c->bags, c->mode, c->weights,
                           c->insert, result->rows);
    case PUT:
        return calls->put(table, c->keys, c->count, c->input, NULL);
    case IMPORT:
        return import(c, table);
    case APPLY:
        return calls->apply(table, c->keys, c->count, c->input, NULL);
    case APPLY_POOLED:
        return calls->apply_pooled(table, c->keys, c->count, c->offsets, c->bags, c->mode,
                                   c->weights, c->input, NULL);
    case ERASE:
        return sw_table_erase(table, c->keys, c->count);
    case CONTAINS:
        return sw_table_contains(table, c->keys, c->count, result->found);
    case CLEAR:
        return sw_table_clear(table);
    case EVICT:
        return sw_table_evict(table, &result->number);
    case PREFETCH:
        return sw_table_prefetch(table, c->keys, c->count);
    case SET_LR:
        return sw_table_set_lr(table, c->lr);
    default:
        return sw_table_digest(table, &result->number);
    }
}

outcome perform(const call *c, sw_context *context, sw_table **table) {
    outcome result = {.floats = (c->verb == GET ? c->count : 0) * c->shape->dim};
    if (c->verb == POOL)
        result.floats = c->bags * c->shape->dim;
    result.rows = NEW(float, result.floats);
    result.found = NEW(bool, c->count);
    fill(result.rows, result.floats, 12345); /* So that a row left unwritten shows. */
    result.status =
        c->verb == CREATE ? replace_table(c, context, table) : call_table(c, *table, &result);
    if (result.status != SW_ERROR_BUDGET)
        OK(result.status);
    result.stats = table_stats(*table);
    return result;
}

uint64_t fingerprint(const call *c, const outcome *result) {
    const sw_table_stats *s = &result->stats;
    const uint64_t numbers[] = {result->number, s->rows,    s->pending_keys, s->clock,
                                s->admitted,    s->expired, s->skipped,      s->table_bytes};
    const char *parts[] = {(const char *)numbers, (char *)result->rows, (char *)result->found};
    const size_t sizes[] = {sizeof numbers, result->floats * sizeof(float), c->count};
    int64_t hashes[COUNT_OF(parts)];
    OK(sw_hash_keys(parts, sizes, COUNT_OF(parts), hashes));
    return (uint64_t)sw_hash_key((const char *)hashes, sizeof hashes);
}

void free_call(call *c, outcome *result) {
    void *arrays[] = {c->ids,   c->keys,     c->offsets,   c->weights,
                      c->input, c->statuses, result->rows, result->found};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
}
