/* Tables whose right contents can be computed, so that a test needs no copy of them.
 *
 * Rows are numbered. Row n at version v holds small integers that depend on n, each plus v. The
 * table's optimizer is SGD at a rate of 1, so a gradient of -1, a "bump", gives the next version
 * exactly. */
#ifndef TESTS_TABLE_KNOWN_H
#define TESTS_TABLE_KNOWN_H

#include "basics.h"

enum {
    NO_VERSION = -1
};

/* How to import; they combine. */
enum {
    PACKED = 1, /* Erased keys have no row. */
    REPLACE = 2,
};

typedef struct known {
    sw_table *table;
    size_t dim;
} known;

/* How this thread puts, bumps and reads; NULL at first. */
extern _Thread_local const table_calls *known_route;

sw_table_options known_options(size_t dim);
known open_known(sw_context *context, size_t dim);
/* A row that a lookup makes holds 5 in every element. */
known open_known_with_filters(sw_context *context, size_t dim, uint64_t permit, uint64_t evict);

int64_t key_at(size_t number);
size_t number_of(int64_t key);
/* The keys of `count` rows from `first` on, which the caller frees. */
int64_t *keys_from(size_t first, size_t count);
void make_row(int64_t key, int version, size_t dim, float *row);
/* NO_VERSION if `row` is no version of this key's row. */
int version_of(int64_t key, const float *row, size_t dim);

/* One call each. They check nothing, so any thread may use them. */
sw_status put_keys(known t, const int64_t *keys, size_t count, int version, bool *applied);
sw_status bump_keys(known t, const int64_t *keys, size_t count, bool *applied);
sw_status read_versions(known t, const int64_t *keys, size_t count, int *versions);
/* Erases the first `erased` of `count` rows from `first` on, and stores the others. */
sw_status import_range(known t, size_t first, size_t count, size_t erased, int version, int how);

/* As many calls of moderate size as it takes; all must succeed. */
void put_range(known t, size_t first, size_t count, int version);
void bump_range(known t, size_t first, size_t count);
void erase_range(known t, size_t first, size_t count);
void expect_range(known t, size_t first, size_t count, int version);
/* A table for sw_table_apply_sums; and one call each that admit these rows and add a bump to them.
 */
known open_known_sums(sw_context *context, size_t dim);
void add_to_sums(known sums, size_t first, size_t count);
/* Advances the clock, and writes no row. */
void tick(known t, int times);

/* Puts rows from `first` on at version 0, `batch` at a time, until a call fails with `status`.
 * Gives the number of that call's first row, and leaves its message. */
size_t put_until(known t, size_t first, size_t batch, sw_status status);
/* Puts rows up to the last that the budgets hold, and gives their number. */
size_t fill_to_the_brim(known t);

/* A table that has filled the disk budget, beside one whose admission counts took the memory. */
typedef struct spent {
    sw_context *context;
    known t;
    size_t rows;
    sw_table *counts;
} spent;

spent spend_both_budgets(void);
void close_spent(spent s);

#endif
