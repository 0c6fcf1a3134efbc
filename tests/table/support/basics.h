/* What every table test needs: checks, random numbers, contexts and tables. */
#ifndef TESTS_TABLE_BASICS_H
#define TESTS_TABLE_BASICS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include <stepwell/stepwell.h>

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define TINY MIB /* The least host budget. */
#define ROOMY GIB

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define TEST(name) static void name(void **state __attribute__((unused)))
#define NEW(type, count) ((type *)allocate((count) * sizeof(type)))

/* An amount of work, cut down where a sanitizer slows it. */
#define SCALED(amount) (SANITIZED ? (amount) / 4 : (amount))

#define OK(call) check_status((call), SW_OK, "", #call, __FILE__, __LINE__)
/* The call must fail with `status`, and its message must hold `words`. */
#define FAILS(call, status, words) check_status((call), status, words, #call, __FILE__, __LINE__)
#define AT_MOST(value, limit)                                                                    \
    do {                                                                                         \
        __typeof__((value) + (limit)) pair[] = {value, limit};                                   \
        check_order((double)pair[0], (double)pair[1], #value " <= " #limit, __FILE__, __LINE__); \
    } while (0)
#define AT_LEAST(value, limit) AT_MOST(limit, value)

void check_status(sw_status got, sw_status wanted, const char *words, const char *call,
                  const char *file, int line);
void check_order(double low, double high, const char *claim, const char *file, int line);
void expect_message(const char *words);
/* The size that follows these words in the last message, or 0. */
uint64_t size_after(const char *words);

/* Zeroed, and never NULL. */
void *allocate(size_t bytes) __attribute__((returns_nonnull, malloc));
float *new_rows(size_t count, size_t dim) __attribute__((returns_nonnull, malloc));
size_t smaller(size_t a, size_t b);
void fill(float *values, size_t count, float value);
/* Compares bit for bit. */
void expect_floats(const float *got, const float *wanted, size_t count);
void expect_filled(const float *got, size_t count, float value);

/* A bijection that scatters neighbouring numbers. */
uint64_t scramble(uint64_t value);
uint64_t unscramble(uint64_t value);

typedef struct rng {
    uint64_t state;
} rng;

/* STEPWELL_TEST_SEED, or 0. It picks other random calls. */
uint64_t chosen_seed(void);
/* Whether STEPWELL_TEST_SOAK is set, which asks for a test's long form. */
bool soaking(void);
uint64_t random_below(rng *random, uint64_t limit);
/* Values in [-1, 1). */
void random_floats(rng *random, float *values, size_t count);

/* Both budgets count as given. Another field left zero takes the library's default. */
typedef struct setup {
    uint64_t host;
    uint64_t disk;
    const char *engine; /* "blocking" stands for enable_aio=false. */
    const char *isa;
    const char *folder;
    uint64_t threads;
    uint64_t block_size;
    uint64_t aio_block_size;
    uint64_t queue_depth;
    const char *device;
    uint64_t device_bytes;
    bool unpinned;
} setup;

/* All but the instruction set, which is no setting. */
sw_settings *make_settings(setup wanted);
sw_status try_context(setup wanted, sw_context **context);
/* Skips the test where the machine lacks the engine or the instruction set. */
sw_context *open_context_with(setup wanted);
sw_context *open_context(uint64_t host, uint64_t disk);
/* Also checks that no budget was ever exceeded. */
void close_context(sw_context *context);
sw_context_stats context_stats(sw_context *context);

/* The calls that have a twin for device buffers. */
typedef struct table_calls {
    __typeof__(sw_table_get) *get;
    __typeof__(sw_table_pool) *pool;
    __typeof__(sw_table_put) *put;
    __typeof__(sw_table_apply_gradients) *apply;
    __typeof__(sw_table_apply_pooled_gradients) *apply_pooled;
} table_calls;

/* `route`, or for NULL the calls with host buffers. */
const table_calls *calls_by(const table_calls *route);

sw_optimizer optimizer_of(sw_optimizer_kind kind, double lr);
sw_table_options options_of(size_t dim, const sw_optimizer *optimizer);
size_t dim_of(const sw_table_options *options);
sw_table *open_table(sw_context *context, sw_table_options options);
sw_table_stats table_stats(sw_table *table);
uint64_t digest_of(sw_table *table);
bool has_row(sw_table *table, int64_t key);
/* Closes the gaps of erased keys' rows, which gives MindSpore's form. Returns the rows left. */
size_t pack_rows(float *rows, size_t dim, const int32_t *statuses, size_t count);

#endif
