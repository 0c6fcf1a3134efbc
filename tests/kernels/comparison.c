#include "comparison.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/numbers.h"
#include "inputs.h"
#include "kernels/optimizer.h"

enum {
    REGIONS = 8,
    REGION_BYTES = 1 << 20,
    GUARD_BYTES = 1 << 16,
    CANARY = 0xA5,
    GAP_BYTES = 4, /* Between rows, which therefore come at every alignment. */
    MOST_REPORTS = 10,
};

/* One case, run on one set of kernels. */
typedef struct trial {
    const sw_kernels *kernels;
    sw_optimizer optimizer;
    sw_row_format format;
    size_t count; /* Of rows. */
    bool hostile; /* Mix in zeros, subnormals, extremes, infinities and NaNs. */
    bool variant; /* Each kernel's own choice: weights, streaming, the distribution. */
    uint64_t random;
    size_t regions_used;
    unsigned char *arena;
    void **rows;
    uint64_t hash;
    bool overran;
} trial;

typedef struct comparison {
    const sw_kernels *kernels;
    size_t failures;
    uint64_t digest;
} comparison;

/* Memory that ends where a page without access begins. */
static void *take(trial *t, size_t bytes) {
    static unsigned char *ends[REGIONS];
    if (t->regions_used == REGIONS || bytes > REGION_BYTES)
        abort();
    unsigned char **end = &ends[t->regions_used++];
    if (!*end) {
        unsigned char *start =
            mmap(NULL, REGION_BYTES + GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start == MAP_FAILED || mprotect(start, REGION_BYTES, PROT_READ | PROT_WRITE) != 0)
            abort();
        *end = start + REGION_BYTES;
    }
    return memset(*end - bytes, CANARY, bytes);
}

static uint64_t mix_in(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * UINT64_C(0x9FB21C651E98DF25);
    return hash ^ hash >> 32;
}

static void record(trial *t, const void *results, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, (const char *)results + at, sizeof word);
        t->hash = mix_in(t->hash, word);
    }
}

static float draw(trial *t) {
    static const uint32_t edges[] = {
        0x00000000, 0x00000001, 0x007FFFFF, 0x00800000, 0x1F000000, 0x33000000, 0x33000001,
        0x36123456, 0x387FFFFF, 0x477FE000, 0x477FEFFF, 0x477FF000, 0x5F800000, 0x7F7F8000,
        0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FC12345, 0x7FFFFFFF,
    };
    uint32_t choice = t->hostile ? next_word(&t->random) : 1U << 4;
    if (choice % 32 < 4)
        return float_of(edges[(choice >> 8) % SW_COUNT_OF(edges)] | (choice & 0x80000000U));
    return choice % 32 < 8 ? float_of(next_word(&t->random)) : next_float(&t->random);
}

static float *take_floats(trial *t, size_t count) {
    float *values = take(t, count * sizeof(float));
    for (size_t i = 0; i < count; i++)
        values[i] = draw(t);
    return values;
}

static uint32_t *take_sources(trial *t, size_t count) {
    uint32_t *sources = take(t, count * sizeof(uint32_t));
    for (size_t i = 0; i < count; i++)
        sources[i] = (uint32_t)(i == 0 ? t->count - 1 : next_word(&t->random) % t->count);
    return sources;
}

static int64_t *take_keys(trial *t) {
    int64_t *keys = take(t, t->count * sizeof(int64_t));
    for (size_t i = 0; i < t->count; i++) {
        uint64_t high = next_word(&t->random);
        keys[i] = (int64_t)(high << 32 | next_word(&t->random));
    }
    return keys;
}

static void fill_row(trial *t, unsigned char *row) {
    const sw_row_format *format = &t->format;
    size_t size = format->value_bytes / format->dim;
    for (size_t i = 0; i < format->dim; i++) {
        /* The top half of an ordinary float is an ordinary value of both 16-bit types. */
        uint32_t bits = bits_of(draw(t)) >> (32 - 8 * size);
        memcpy(row + i * size, &bits, size);
    }
    for (size_t at = format->state_offset; at < format->row_bytes; at += sizeof(float)) {
        uint32_t bits = bits_of(draw(t)) & (t->hostile ? UINT32_MAX : INT32_MAX);
        memcpy(row + at, &bits, sizeof bits);
    }
}

static size_t arena_bytes(const trial *t) {
    return t->count * (GAP_BYTES + t->format.row_bytes);
}

/* The first row is the one that ends at the guard. */
static unsigned char *row_address(const trial *t, size_t index) {
    return t->arena + (t->count - 1 - index) * (GAP_BYTES + t->format.row_bytes) + GAP_BYTES;
}

static void make_rows(trial *t) {
    t->arena = take(t, arena_bytes(t));
    t->rows = take(t, t->count * sizeof(void *));
    for (size_t i = 0; i < t->count; i++) {
        t->rows[i] = row_address(t, i);
        fill_row(t, t->rows[i]);
    }
}

static void skip_some_rows(trial *t) {
    for (size_t i = 2; i < t->count; i += 5)
        t->rows[i] = NULL;
}

static void record_rows(trial *t) {
    record(t, t->arena, arena_bytes(t));
    for (size_t i = 0; i < t->count; i++) {
        const unsigned char *row = row_address(t, i);
        for (const unsigned char *gap = row - GAP_BYTES; gap < row; gap++)
            t->overran |= *gap != CANARY;
        for (size_t at = t->format.value_bytes; at < t->format.state_offset; at++)
            t->overran |= row[at] != CANARY;
    }
}

static void run_gather(trial *t) {
    /* Spare floats at the end move the output off the alignments that streaming needs. */
    static const size_t spares[] = {0, 1, 4};
    for (size_t i = 0; i < SW_COUNT_OF(spares); i++) {
        size_t bytes = (t->count * t->format.dim + spares[i]) * sizeof(float);
        float *out = take(t, bytes);
        t->kernels->gather(&t->format, (const void *const *)t->rows, t->count, t->variant, out);
        record(t, out, bytes);
    }
}

static void run_pool(trial *t) {
    uint32_t count = (uint32_t)t->count;
    const uint32_t bounds[] = {0, count / 3, count / 3, count / 3 + 1, count - 1, count};
    size_t bags = SW_COUNT_OF(bounds) - 1;
    const uint32_t *starts = memcpy(take(t, sizeof bounds), bounds, sizeof bounds);
    const float *weights = t->variant ? take_floats(t, count) : NULL;
    size_t floats = bags * t->format.dim;
    float *out = take_floats(t, floats);
    for (int resume = 1; resume >= 0; resume--) {
        t->kernels->pool(&t->format, (const void *const *)t->rows, weights, starts, bags, resume,
                         out);
        record(t, out, floats * sizeof(float));
    }
}

static void run_divide(trial *t) {
    float *values = take_floats(t, t->format.dim);
    t->kernels->divide(values, t->format.dim, t->variant ? draw(t) : 3);
    record(t, values, t->format.dim * sizeof(float));
}

static void run_hash(trial *t) {
    uint64_t lines = t->variant ? UINT32_MAX : next_word(&t->random);
    sw_hash_space space = {t->random, UINT64_MAX / 2, lines - lines / 6, lines};
    size_t bytes = t->count * sizeof(uint64_t);
    uint64_t *hashes = take(t, bytes);
    uint64_t *offsets = take(t, bytes);
    t->kernels->hash(space, take_keys(t), t->count, hashes, offsets);
    record(t, hashes, bytes);
    record(t, offsets, bytes);
}

static void run_scatter(trial *t) {
    const float *values = take_floats(t, t->count * t->format.dim);
    const uint32_t *sources = take_sources(t, t->count);
    if (t->variant)
        skip_some_rows(t);
    t->kernels->scatter(&t->format, values, sources, t->rows, t->count);
}

static void run_initialize(trial *t) {
    static const float extreme_scales[] = {3e38F, 1e-39F, 4e4F, 1e-6F};
    sw_initializer initializer = {
        .seed = t->random,
        .kind = t->variant ? SW_DEFAULT_UNIFORM : SW_DEFAULT_NORMAL,
        .offset = t->hostile ? 0 : 0.25F,
        .scale = t->hostile ? extreme_scales[t->format.dim % SW_COUNT_OF(extreme_scales)] : 0.7F,
    };
    t->kernels->initialize(&t->format, &initializer, take_keys(t), t->rows, t->count);
}

static void run_update(trial *t) {
    uint32_t *starts = take(t, (t->count + 1) * sizeof(uint32_t));
    starts[0] = 0;
    for (size_t i = 0; i < t->count; i++)
        starts[i + 1] = starts[i] + (next_word(&t->random) % 2 ? 1 : 2 + i % 3);
    sw_gradient_groups groups = {.count = t->count, .rows = t->rows, .starts = starts};
    groups.keys = take_keys(t);
    groups.sources = take_sources(t, starts[t->count]);
    groups.scales = t->variant ? take_floats(t, starts[t->count]) : NULL;
    groups.gradients = take_floats(t, t->count * t->format.dim);
    skip_some_rows(t);
    t->optimizer.maximize = t->format.dim % 3 == 0;
    sw_step step = sw_step_make(&t->optimizer, 1 + t->format.dim % 7, t->random, t->format.dim);
    t->kernels->update(&t->format, &step, &groups);
}

/* An even count of 16-bit values, since results are recorded in words; the first may be left out.
 */
static void *take_values(trial *t, sw_dtype dtype) {
    if (dtype == SW_FLOAT32)
        return take_floats(t, t->format.dim);
    size_t count = sw_round_up(t->format.dim, 2);
    uint16_t *halves = take(t, count * sizeof *halves);
    for (size_t i = 0; i < count; i++)
        halves[i] = (uint16_t)(bits_of(draw(t)) >> 16);
    return halves + t->format.dim % 2;
}

/* The first update takes its weights from the values, and the second from the master weights. */
static void run_adamw(trial *t) {
    const sw_adamw_factors factors = {-0.7F, 0.999F, 0.1F, 0.99F, 0.01F, 3.3F, 1e-8F, 0.02F};
    size_t dim = t->format.dim;
    sw_dtype dtype = t->format.dtype;
    sw_adamw_arrays arrays = {.count = dim, .values_dtype = dtype};
    arrays.gradient_dtype = t->variant ? all_dtypes[(dtype + 1 + t->hostile) % 3] : dtype;
    arrays.values = take_values(t, dtype);
    arrays.gradient = take_values(t, arrays.gradient_dtype);
    arrays.first = take_floats(t, dim);
    arrays.second = take_floats(t, dim);
    arrays.master = dtype == SW_FLOAT32 ? NULL : take_floats(t, dim);
    for (size_t i = 0; !t->hostile && i < dim; i++)
        arrays.second[i] *= arrays.second[i];
    for (int step = 0; step < 2; step++)
        t->kernels->adamw(&factors, &arrays);
    record(t, arrays.first, dim * sizeof(float));
    record(t, arrays.second, dim * sizeof(float));
    record(t, arrays.master ? arrays.master : arrays.values, dim * sizeof(float));
    if (arrays.master)
        record(t, (uint16_t *)arrays.values - dim % 2, sw_round_up(dim, 2) * sizeof(uint16_t));
}

/* Every 16-bit pattern is widened, and floats at and around every tie are rounded. */
static void run_conversions(trial *t) {
    static const uint32_t low_bits[] = {0,      1,      0x0FFF, 0x1000, 0x1001, 0x2000,
                                        0x3000, 0x4000, 0x7FFF, 0x8000, 0x8001, 0xFFFF};
    uint32_t dim = t->format.dim;
    float *values = take(t, dim * sizeof(float));
    uint16_t *halves = t->rows[0];
    for (uint32_t i = 0; i < dim; i++)
        halves[i] = (uint16_t)i;
    t->kernels->gather(&t->format, (const void *const *)t->rows, 1, false, values);
    record(t, values, dim * sizeof(float));

    const uint32_t source = 0;
    for (size_t low = 0; low < SW_COUNT_OF(low_bits); low++) {
        for (uint32_t i = 0; i < dim; i++)
            values[i] = float_of(i << 16 | low_bits[low]);
        t->kernels->scatter(&t->format, values, &source, t->rows, 1);
        record_rows(t);
    }
}

static trial run_on(const sw_kernels *kernels, void (*run)(trial *), trial t) {
    t.kernels = kernels;
    make_rows(&t);
    run(&t);
    record_rows(&t);
    return t;
}

static void compare_case(comparison *c, const char *name, void (*run)(trial *), trial t) {
    const sw_kernels *scalar = NULL;
    if (sw_kernels_select("scalar", &scalar) != SW_OK)
        abort();
    t.random = mix_in(mix_in(t.format.row_bytes, t.count), 2 * t.hostile + t.variant);
    trial actual = run_on(c->kernels, run, t);
    trial expected = c->kernels == scalar ? actual : run_on(scalar, run, t);
    c->digest = mix_in(c->digest, actual.hash);
    if ((actual.overran || actual.hash != expected.hash) && c->failures++ < MOST_REPORTS)
        fprintf(stderr, "%s %s %s: dim %u, dtype %d, optimizer %d, hostile %d, variant %d\n",
                c->kernels->name, name, actual.overran ? "wrote outside a row" : "differs",
                t.format.dim, t.format.dtype, t.format.optimizer, t.hostile, t.variant);
}

static void compare_shape(comparison *c, uint32_t dim, sw_dtype dtype, trial t) {
    static const struct {
        sw_optimizer_kind kind;
        double learning_rate_power;
    } optimizers[] = {
        {SW_OPTIMIZER_SGD, 0},     {SW_OPTIMIZER_ADAGRAD, 0}, {SW_OPTIMIZER_ROWWISE_ADAGRAD, 0},
        {SW_OPTIMIZER_ADAM, 0},    {SW_OPTIMIZER_FTRL, -0.5}, {SW_OPTIMIZER_FTRL, -0.3},
        {SW_OPTIMIZER_FTRL, -2.5}, {SW_OPTIMIZER_FTRL, 0},
    };
    t.format = sw_row_format_make(dim, dtype, SW_OPTIMIZER_NONE);
    compare_case(c, "gather", run_gather, t);
    compare_case(c, "pool", run_pool, t);
    compare_case(c, "divide", run_divide, t);
    compare_case(c, "adamw", run_adamw, t);
    compare_case(c, "scatter", run_scatter, t);
    compare_case(c, "initialize", run_initialize, t);
    for (size_t i = 0; i < SW_COUNT_OF(optimizers); i++) {
        if (sw_optimizer_init(&t.optimizer, sizeof t.optimizer, optimizers[i].kind) != SW_OK)
            abort();
        t.optimizer.lr = 0.1;
        t.optimizer.lr_decay = 0.01;
        t.optimizer.learning_rate_power = optimizers[i].learning_rate_power;
        t.optimizer.l1_regularization_strength = 0.5;
        t.optimizer.l2_regularization_strength = 0.02;
        t.optimizer.l2_shrinkage_regularization_strength = 0.03;
        t.format = sw_row_format_make(dim, dtype, optimizers[i].kind);
        compare_case(c, "update", run_update, t);
    }
}

static void compare_dim(comparison *c, uint32_t dim, size_t count) {
    for (size_t i = 0; i < SW_COUNT_OF(all_dtypes); i++)
        for (int flags = 0; flags < 4; flags++)
            compare_shape(c, dim, all_dtypes[i],
                          (trial){.count = count, .hostile = flags & 1, .variant = flags & 2});
}

size_t compare_with_scalar(const sw_kernels *kernels, uint64_t *digest) {
    /* Past the short dims: the widest sum's tile, the initialiser's blocks, an update's pieces. */
    static const uint32_t long_tiles[] = {128, 256, 512, 1024, 2048};
    static const uint32_t many_row_dims[] = {1, 8, 9, 16, 17, 32, 64};
    comparison c = {.kernels = kernels};
    for (uint32_t dim = 1; dim <= 67; dim++)
        compare_dim(&c, dim, 6);
    for (size_t i = 0; i < SW_COUNT_OF(long_tiles); i++)
        for (uint32_t dim = long_tiles[i] - 1; dim <= long_tiles[i] + 1; dim++)
            compare_dim(&c, dim, 4);
    /* A streamed row that ends in a partial vector, beyond the bytes that are prefetched. */
    compare_dim(&c, 516, 4);
    /* The initialiser's blocks hold 32 rows of one vector. */
    for (size_t count = 31; count <= 33; count++)
        compare_dim(&c, 1, count);
    /* More rows than any loop prefetches ahead. */
    for (size_t i = 0; i < SW_COUNT_OF(many_row_dims); i++)
        compare_dim(&c, many_row_dims[i], 101);
    for (sw_dtype dtype = SW_FLOAT16; dtype <= SW_BFLOAT16; dtype++)
        compare_case(
            &c, "conversion", run_conversions,
            (trial){.format = sw_row_format_make(1 << 16, dtype, SW_OPTIMIZER_NONE), .count = 1});
    sw_row_format narrow = sw_row_format_make(1, SW_FLOAT32, SW_OPTIMIZER_NONE);
    for (size_t count = 1; count <= 67; count++)
        compare_case(&c, "hash", run_hash,
                     (trial){.format = narrow, .count = count, .variant = count % 2});
    *digest = c.digest;
    return c.failures;
}
