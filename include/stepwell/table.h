/* An embedding table: rows under 64-bit keys, kept in memory and on disk within a context's
 * budgets.
 *
 * The same calls give the same bits at any budget, thread count, I/O engine and instruction set.
 * No key is reserved. Rows go in and out as float32, `dim` elements each, where `dim` is the
 * product of the value shape. Calls block while rows are read from disk, except sw_table_prefetch.
 * A batch holds at most SW_MAX_BATCH keys, and may be larger than the budget.
 *
 * After a failure:
 *  - SW_ERROR_ARGUMENT and SW_ERROR_BUDGET change nothing, the clock included.
 *  - Any other status leaves every row whole, and work can go on once the cause is gone. Each
 *    declaration says which rows may have changed. A row that is damaged on disk gives
 *    SW_ERROR_CORRUPT whenever it is needed, until its key is erased.
 *  - A put or an update that fails after it has begun to write has advanced the clock and the
 *    optimizer's step count. The table's statistics tell whether it had.
 *  - Output rows are unspecified. */
#ifndef STEPWELL_TABLE_H
#define STEPWELL_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/context.h>
#include <stepwell/dtype.h>
#include <stepwell/optimizer.h>
#include <stepwell/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The most axes of a row, keys of a call, and permit_filter_value or evict_filter_value. */
#define SW_MAX_VALUE_RANK 8
#define SW_MAX_BATCH 2147483647
#define SW_MAX_FILTER_VALUE 1073741824

typedef struct sw_table sw_table;

/* A row's first value. Each reads only the options that it names. The random ones depend only on
 * the seed, the key and the element. */
typedef enum sw_default_value {
    SW_DEFAULT_NORMAL = 0,   /* default_mean and default_std. */
    SW_DEFAULT_UNIFORM = 1,  /* From default_low up to default_high. */
    SW_DEFAULT_CONSTANT = 2, /* default_constant in every element. */
    SW_DEFAULT_ROW = 3,      /* default_row. */
} sw_default_value;

/* How a key without a row reads. */
typedef enum sw_missing_value {
    SW_MISSING_DEFAULT = 0, /* As the first value its row would have. */
    SW_MISSING_ZEROS = 1,
} sw_missing_value;

typedef enum sw_pool_mode {
    SW_POOL_SUM = 0,
    SW_POOL_MEAN = 1,
} sw_pool_mode;

/* Start from sw_table_options_init, which sets the defaults given here. */
typedef struct sw_table_options {
    size_t size;
    size_t value_rank; /* 1. With 0, a row is one number. */
    size_t value_shape[SW_MAX_VALUE_RANK];
    /* SW_INT64. Keys are passed as int64_t either way; with SW_INT32, one that does not fit is an
     * error. */
    sw_dtype key_dtype;
    /* SW_FLOAT32. The 16-bit types are storage only: rounded to nearest by a put, and
     * stochastically by an update. */
    sw_dtype value_dtype;
    sw_default_value default_value; /* SW_DEFAULT_NORMAL. */
    sw_missing_value missing_value; /* SW_MISSING_DEFAULT. */
    double default_mean;            /* 0. */
    double default_std;             /* 0.01. */
    double default_low;             /* 0. */
    double default_high;            /* 1. */
    double default_constant;        /* 0. */
    const float *default_row;       /* NULL. `dim` elements, which the table copies. */
    /* 1. A key gets its row in the inserting lookup that brings its occurrences to this count. */
    uint64_t permit_filter_value;
    /* 0, for never. Rows and admission counts expire once they are more ticks old than this. */
    uint64_t evict_filter_value;
    uint64_t seed;                 /* 0. For first values and stochastic rounding. */
    const sw_optimizer *optimizer; /* NULL, for none. The table copies it. */
} sw_table_options;

/* Fills `options` with the defaults for rows of `dim` elements. `size` is
 * sizeof(sw_table_options). */
SW_API sw_status sw_table_options_init(sw_table_options *options, size_t size, size_t dim);

/* Makes an empty table, which the caller closes. A row with its optimizer state must fit in one
 * block of the context's host_mem_block_size. */
SW_API sw_status sw_table_create(sw_context *context, const sw_table_options *options,
                                 sw_table **table);

/* Frees the table and returns its memory and disk to the context, once no export or saver has it.
 * NULL is ignored. */
SW_API void sw_table_close(sw_table *table);

/* Copies the rows of `count` keys into `rows`. With `insert`, each occurrence counts towards its
 * key's admission, and admitted keys get a row; without, no row, count or age changes. After failed
 * I/O, some keys may have been counted or admitted. */
SW_API sw_status sw_table_get(sw_table *table, const int64_t *keys, size_t count, bool insert,
                              float *rows);

/* As sw_table_get, but gives one row for each of `bags` runs of keys: their sum, in batch order, or
 * that sum divided by the run's length. `offsets` holds each bag's start: 0 first, never falling,
 * at most `count`. `weights` is NULL, or a factor for each key. An empty bag gives zeros. */
SW_API sw_status sw_table_pool(sw_table *table, const int64_t *keys, size_t count,
                               const int64_t *offsets, size_t bags, sw_pool_mode mode,
                               const float *weights, bool insert, float *rows);

/* Stores a row for each key, admitted or not; of a repeated key's rows, the last wins. An existing
 * row keeps its optimizer state. Advances the clock.
 *
 * `applied` is NULL, or `count` flags that are written only when the call fails: whether each key
 * was stored. All occurrences of a key get the same flag. */
SW_API sw_status sw_table_put(sw_table *table, const int64_t *keys, size_t count, const float *rows,
                              bool *applied);

/* Takes one gradient for each key. Sums a repeated key's gradients in batch order, then updates its
 * row once. Skips and counts keys without a row. Advances the clock. `applied` is as for
 * sw_table_put; a key that was skipped needs no retry, and counts as applied. */
SW_API sw_status sw_table_apply_gradients(sw_table *table, const int64_t *keys, size_t count,
                                          const float *gradients, bool *applied);

/* The backward pass of sw_table_pool: takes one gradient for each bag. Each key's gradient is its
 * bag's times one float32 factor: its weight (or 1), divided by the bag's length for a mean. */
SW_API sw_status sw_table_apply_pooled_gradients(sw_table *table, const int64_t *keys, size_t count,
                                                 const int64_t *offsets, size_t bags,
                                                 sw_pool_mode mode, const float *weights,
                                                 const float *gradients, bool *applied);

/* Forgets these keys' rows, optimizer state and admission counts. Unknown keys are ignored. Works
 * with both budgets spent and with a full disk. */
SW_API sw_status sw_table_erase(sw_table *table, const int64_t *keys, size_t count);

/* Sets `found[i]` to whether `keys[i]` has a row. Never reads the disk. */
SW_API sw_status sw_table_contains(sw_table *table, const int64_t *keys, size_t count, bool *found);

/* Forgets every row and admission count. The clock and the optimizer's step count stay. */
SW_API sw_status sw_table_clear(sw_table *table);

/* Erases the rows and admission counts whose age exceeds evict_filter_value, and tells how many
 * rows that was; `erased` may be NULL. The same sweep runs after each successful call that brings
 * the clock to a multiple of evict_filter_value. Works with both budgets spent and with a full
 * disk. */
SW_API sw_status sw_table_evict(sw_table *table, uint64_t *erased);

/* Starts to bring these keys' rows into memory, and on to the device if the table is used there,
 * and returns at once. It changes no result, count or clock. It is a hint: keys beyond what its
 * buffer holds are dropped, and a failed read is left for the call that needs the row to report. */
SW_API sw_status sw_table_prefetch(sw_table *table, const int64_t *keys, size_t count);

/* A hash of all keys and rows, whatever their order or tier. It leaves out optimizer state, counts
 * and ages. Reads and checks every row on disk, and moves none. */
SW_API sw_status sw_table_digest(sw_table *table, uint64_t *digest);

/* The optimizer's learning rate, for updates from now on. A table without an optimizer has none. */
SW_API sw_status sw_table_set_lr(sw_table *table, double lr);
SW_API sw_status sw_table_get_lr(sw_table *table, double *lr);

/* Reads the options that the table has now; the caller sets `options->size`. The pointers in them
 * belong to the table, and last until it is closed. */
SW_API sw_status sw_table_get_options(sw_table *table, sw_table_options *options);

/* Writes the table's text form, which is for people and may change, as snprintf would, and gives
 * its whole length; `length` may be NULL. For example: Table(key_dtype=int64, value_dtype=float32,
 * value_shape=[2, 3], default_value=normal, permit_filter_value=1, evict_filter_value=None,
 * optimizer=adagrad, rows=12). */
SW_API sw_status sw_table_describe(sw_table *table, char *text, size_t size, size_t *length);

typedef struct sw_table_stats {
    size_t size;           /* Set by the caller to sizeof(sw_table_stats). */
    uint64_t rows;         /* Keys with a row. */
    uint64_t device_rows;  /* Of those, on the device. */
    uint64_t host_rows;    /* Of those, in host memory. */
    uint64_t disk_rows;    /* Of those, only on disk. */
    uint64_t pending_keys; /* Keys counted but not yet admitted. */
    uint64_t clock;        /* Puts and gradient updates so far. */
    uint64_t row_bytes;    /* One row with its optimizer state. */
    uint64_t table_bytes;  /* rows times row_bytes. */
    uint64_t index_bytes;  /* Memory that the index takes. */
    uint64_t host_bytes;   /* Host memory that rows take; the index is apart. */
    uint64_t device_bytes; /* Device memory that is kept for them. */
    uint64_t disk_bytes;   /* Disk that rows take, with their outdated copies. */
    uint64_t lookups;      /* Keys given to get and pool. */
    uint64_t misses;       /* Rows that a call had to fetch from disk. */
    uint64_t promoted;     /* Rows brought to the device, by calls and prefetches. */
    uint64_t prefetched;   /* Rows that a prefetch brought into memory. */
    uint64_t admitted;     /* Rows created by lookups and puts. */
    uint64_t expired;      /* Rows erased by sweeps. */
    uint64_t skipped;      /* Gradients, one for each occurrence, of keys without a row. */
    uint64_t erased_keys;  /* Rows and counts that an export or a save has yet to tell of. */
} sw_table_stats;

/* Reads the table's counters. */
SW_API sw_status sw_table_get_stats(sw_table *table, sw_table_stats *stats);

typedef struct sw_estimate {
    size_t size;                /* Set by the caller to sizeof(sw_estimate). */
    uint64_t least_host_bytes;  /* The least host budget that holds the table, rows on disk. */
    uint64_t least_disk_bytes;  /* A disk budget that is enough beside that host budget. */
    uint64_t memory_only_bytes; /* A host budget under which no row leaves memory. */
    uint64_t total_bytes;       /* Rows, optimizer state and index. */
} sw_estimate;

/* What a table of `keys` rows needs, alone in a context whose other settings are the defaults. */
SW_API sw_status sw_table_estimate(const sw_table_options *options, uint64_t keys,
                                   sw_estimate *estimate);

/* The key of a string: XXH3-64 of its `length` bytes, the same in every release. */
SW_API int64_t sw_hash_key(const char *text, size_t length);

/* The keys of `count` strings. With NULL `lengths`, each string ends at its first zero byte. */
SW_API sw_status sw_hash_keys(const char *const *texts, const size_t *lengths, size_t count,
                              int64_t *keys);

/* Gives each key's owner among `shards` shards, from 0. It is the same in every release. */
SW_API sw_status sw_shard_keys(const int64_t *keys, size_t count, uint32_t shards,
                               uint32_t *owners);

/* For bindings and frameworks */

/* One update, as sw_table_apply_gradients, whose gradients are the rows of `sums` times `scale`. To
 * gather gradients over many batches within the budgets, make `sums` a float32 table of the same
 * dim and context, with the constant -0.0 as its default and SGD at a rate of 1 that maximizes.
 * Give it each batch by an inserting lookup and an update.
 *
 * It takes turns with the context's saves and loads. Lookups may see it half done, and failed I/O
 * may leave it so. */
SW_API sw_status sw_table_apply_sums(sw_table *table, sw_table *sums, float scale);

/* Charges `bytes` of the caller's own memory, such as gradients that wait for an update, to the
 * host budget, in place of what it held for this table before. Rows leave memory to make room. All
 * of a context's tables together hold at most a quarter of the budget; more is SW_ERROR_BUDGET. */
SW_API sw_status sw_table_hold_bytes(sw_table *table, uint64_t bytes);

#ifdef __cplusplus
}
#endif

#endif
