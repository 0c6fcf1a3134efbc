#include "basics.h"

#include <inttypes.h>
#include <stdio.h>

void check_status(sw_status got, sw_status wanted, const char *words, const char *call,
                  const char *file, int line) {
    const char *message = got == SW_OK ? "" : sw_last_error();
    if (got == wanted && strstr(message, words))
        return;
    print_error("%s\n  gave status %d \"%s\"\n  wanted status %d with \"%s\"\n", call, got, message,
                wanted, words);
    _fail(file, line);
}

void check_order(double low, double high, const char *claim, const char *file, int line) {
    if (low <= high)
        return;
    print_error("%s is false: %.12g > %.12g\n", claim, low, high);
    _fail(file, line);
}

void expect_message(const char *words) {
    if (!strstr(sw_last_error(), words))
        fail_msg("\"%s\" is not in the message \"%s\"", words, sw_last_error());
}

uint64_t size_after(const char *words) {
    const char *found = strstr(sw_last_error(), words);
    if (!found)
        return 0;
    char *unit;
    double amount = strtod(found + strlen(words), &unit);
    assert_true(amount > 0 && unit[0] == ' ' && strncmp(unit + 2, "iB", 2) == 0);
    return (uint64_t)(amount * (double)(unit[1] == 'K' ? KIB : unit[1] == 'M' ? MIB : GIB));
}

void *allocate(size_t bytes) {
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory)
        abort();
    return memory;
}

float *new_rows(size_t count, size_t dim) {
    return allocate(count * dim * sizeof(float));
}

size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

void fill(float *values, size_t count, float value) {
    for (size_t i = 0; i < count; i++)
        values[i] = value;
}

static void expect_bits(size_t element, float got, float wanted) {
    uint32_t bits[2];
    memcpy(&bits[0], &got, sizeof got);
    memcpy(&bits[1], &wanted, sizeof wanted);
    if (bits[0] != bits[1])
        fail_msg("element %zu is %.9g (%08x), not %.9g (%08x)", element, got, bits[0], wanted,
                 bits[1]);
}

void expect_floats(const float *got, const float *wanted, size_t count) {
    for (size_t i = 0; i < count; i++)
        expect_bits(i, got[i], wanted[i]);
}

void expect_filled(const float *got, size_t count, float value) {
    for (size_t i = 0; i < count; i++)
        expect_bits(i, got[i], value);
}

uint64_t scramble(uint64_t value) {
    for (int round = 0; round < 2; round++)
        value = (value ^ value >> 32) * UINT64_C(0xd6e8feb86659fd93) + 1;
    return value ^ value >> 32;
}

uint64_t unscramble(uint64_t value) {
    for (int round = 0; round < 2; round++)
        value = ((value ^ value >> 32) - 1) * UINT64_C(0xcfee444d8b59a89b);
    return value ^ value >> 32;
}

uint64_t chosen_seed(void) {
    const char *chosen = getenv("STEPWELL_TEST_SEED");
    return chosen ? strtoull(chosen, NULL, 10) : 0;
}

bool soaking(void) {
    return getenv("STEPWELL_TEST_SOAK") != NULL;
}

static uint64_t random_bits(rng *random) {
    random->state += UINT64_C(0x9e3779b97f4a7c15);
    return scramble(random->state);
}

uint64_t random_below(rng *random, uint64_t limit) {
    return random_bits(random) % limit;
}

void random_floats(rng *random, float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(random_bits(random) >> 40) * 0x1p-23F - 1;
}

static void set_number(sw_settings *settings, const char *name, uint64_t value) {
    char text[32];
    (void)snprintf(text, sizeof text, "%" PRIu64, value);
    OK(sw_settings_set(settings, name, text));
}

static void set_unless_zero(sw_settings *settings, const char *name, uint64_t value) {
    if (value)
        set_number(settings, name, value);
}

sw_settings *make_settings(setup wanted) {
    sw_settings *settings;
    OK(sw_settings_create(&settings));
    set_number(settings, "offload_cpu_size", wanted.host);
    set_number(settings, "offload_disk_size", wanted.disk);
    set_unless_zero(settings, "threads", wanted.threads);
    set_unless_zero(settings, "host_mem_block_size", wanted.block_size);
    set_unless_zero(settings, "aio_block_size", wanted.aio_block_size);
    set_unless_zero(settings, "aio_queue_depth", wanted.queue_depth);
    set_unless_zero(settings, "device_mem_size", wanted.device_bytes);
    if (wanted.device)
        OK(sw_settings_set(settings, "device", wanted.device));
    if (wanted.unpinned)
        OK(sw_settings_set(settings, "enable_pinned_mem", "false"));
    if (wanted.folder)
        OK(sw_settings_set(settings, "offload_path", wanted.folder));
    if (wanted.engine && strcmp(wanted.engine, "blocking") == 0)
        OK(sw_settings_set(settings, "enable_aio", "false"));
    else if (wanted.engine)
        OK(sw_settings_set(settings, "aio_engine", wanted.engine));
    return settings;
}

sw_status try_context(setup wanted, sw_context **context) {
    sw_settings *settings = make_settings(wanted);
    if (wanted.isa)
        setenv("STEPWELL_ISA", wanted.isa, 1);
    sw_status status = sw_context_create(settings, context);
    if (wanted.isa)
        unsetenv("STEPWELL_ISA");
    sw_settings_close(settings);
    return status;
}

sw_context *open_context_with(setup wanted) {
    sw_context *context = NULL;
    sw_status status = try_context(wanted, &context);
    if (status == SW_ERROR_UNAVAILABLE && (wanted.engine || wanted.isa)) {
        print_message("%s\n", sw_last_error());
        skip();
    }
    OK(status);
    sw_context_stats stats = context_stats(context);
    assert_int_equal(stats.host_budget_bytes, wanted.host);
    assert_int_equal(stats.disk_budget_bytes, wanted.disk);
    if (wanted.engine)
        assert_string_equal(stats.io_engine, wanted.engine);
    if (wanted.isa)
        assert_string_equal(stats.isa, wanted.isa);
    return context;
}

sw_context *open_context(uint64_t host, uint64_t disk) {
    return open_context_with((setup){.host = host, .disk = disk});
}

void close_context(sw_context *context) {
    sw_context_stats stats = context_stats(context);
    sw_context_close(context);
    AT_MOST(stats.host_bytes, stats.host_peak_bytes);
    AT_MOST(stats.host_peak_bytes, stats.host_budget_bytes);
    AT_MOST(stats.device_peak_bytes, stats.device_budget_bytes);
    AT_MOST(stats.disk_bytes, stats.disk_peak_bytes);
    AT_MOST(stats.disk_peak_bytes, stats.disk_budget_bytes);
}

sw_context_stats context_stats(sw_context *context) {
    sw_context_stats stats = {.size = sizeof stats};
    OK(sw_context_get_stats(context, &stats));
    return stats;
}

const table_calls *calls_by(const table_calls *route) {
    static const table_calls on_host = {sw_table_get, sw_table_pool, sw_table_put,
                                        sw_table_apply_gradients, sw_table_apply_pooled_gradients};
    return route ? route : &on_host;
}

sw_optimizer optimizer_of(sw_optimizer_kind kind, double lr) {
    sw_optimizer optimizer;
    OK(sw_optimizer_init(&optimizer, sizeof optimizer, kind));
    optimizer.lr = lr;
    return optimizer;
}

sw_table_options options_of(size_t dim, const sw_optimizer *optimizer) {
    sw_table_options options;
    OK(sw_table_options_init(&options, sizeof options, dim));
    options.optimizer = optimizer;
    return options;
}

size_t dim_of(const sw_table_options *options) {
    size_t dim = 1;
    for (size_t axis = 0; axis < options->value_rank; axis++)
        dim *= options->value_shape[axis];
    return dim;
}

sw_table *open_table(sw_context *context, sw_table_options options) {
    sw_table *table = NULL;
    OK(sw_table_create(context, &options, &table));
    return table;
}

sw_table_stats table_stats(sw_table *table) {
    sw_table_stats stats = {.size = sizeof stats};
    OK(sw_table_get_stats(table, &stats));
    return stats;
}

uint64_t digest_of(sw_table *table) {
    uint64_t digest = 0;
    OK(sw_table_digest(table, &digest));
    return digest;
}

bool has_row(sw_table *table, int64_t key) {
    bool found = false;
    OK(sw_table_contains(table, &key, 1, &found));
    return found;
}

size_t pack_rows(float *rows, size_t dim, const int32_t *statuses, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (statuses[i] != SW_ROW_ERASED)
            memmove(rows + kept++ * dim, rows + i * dim, dim * sizeof *rows);
    return kept;
}
