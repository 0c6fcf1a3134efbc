#include "known.h"

enum {
    VALUE_MASK = (1 << 20) - 1,
    BATCH = 2048,
    MORE_ROWS_THAN_ANY_TEST_FITS = 50000000,
};

_Thread_local const table_calls *known_route;

sw_table_options known_options(size_t dim) {
    static const sw_optimizer sgd = {.size = sizeof sgd, .kind = SW_OPTIMIZER_SGD, .lr = 1};
    sw_table_options options = options_of(dim, &sgd);
    options.missing_value = SW_MISSING_ZEROS;
    return options;
}

known open_known(sw_context *context, size_t dim) {
    return (known){open_table(context, known_options(dim)), dim};
}

known open_known_with_filters(sw_context *context, size_t dim, uint64_t permit, uint64_t evict) {
    sw_table_options options = known_options(dim);
    options.default_value = SW_DEFAULT_CONSTANT;
    options.default_constant = 5;
    options.permit_filter_value = permit;
    options.evict_filter_value = evict;
    return (known){open_table(context, options), dim};
}

int64_t key_at(size_t number) {
    return (int64_t)scramble(number);
}

size_t number_of(int64_t key) {
    return unscramble((uint64_t)key);
}

int64_t *keys_from(size_t first, size_t count) {
    int64_t *keys = NEW(int64_t, count);
    for (size_t i = 0; i < count; i++)
        keys[i] = key_at(first + i);
    return keys;
}

/* Never 0, so a missing row is no version. */
static float element_of(int64_t key, int version, size_t element) {
    uint32_t start = (uint32_t)key;
    uint32_t stride = (uint32_t)((uint64_t)key >> 32) | 1;
    return (float)((int)((start + (uint32_t)element * stride) & VALUE_MASK) + 1 + version);
}

void make_row(int64_t key, int version, size_t dim, float *row) {
    for (size_t i = 0; i < dim; i++)
        row[i] = element_of(key, version, i);
}

int version_of(int64_t key, const float *row, size_t dim) {
    float version = row[0] - element_of(key, 0, 0);
    if (!(version >= 0 && version <= (float)VALUE_MASK))
        return NO_VERSION;
    int wrong = 0;
    for (size_t i = 0; i < dim; i++)
        wrong |= row[i] != element_of(key, (int)version, i);
    return wrong ? NO_VERSION : (int)version;
}

static float *make_rows(known t, const int64_t *keys, size_t count, int version) {
    float *rows = new_rows(count, t.dim);
    for (size_t i = 0; i < count; i++)
        make_row(keys[i], version, t.dim, rows + i * t.dim);
    return rows;
}

sw_status put_keys(known t, const int64_t *keys, size_t count, int version, bool *applied) {
    float *rows = make_rows(t, keys, count, version);
    sw_status status = calls_by(known_route)->put(t.table, keys, count, rows, applied);
    free(rows);
    return status;
}

sw_status bump_keys(known t, const int64_t *keys, size_t count, bool *applied) {
    float *gradients = new_rows(count, t.dim);
    fill(gradients, count * t.dim, -1);
    sw_status status = calls_by(known_route)->apply(t.table, keys, count, gradients, applied);
    free(gradients);
    return status;
}

sw_status read_versions(known t, const int64_t *keys, size_t count, int *versions) {
    float *rows = new_rows(count, t.dim);
    sw_status status = calls_by(known_route)->get(t.table, keys, count, false, rows);
    for (size_t i = 0; i < count; i++)
        versions[i] = version_of(keys[i], rows + i * t.dim, t.dim);
    free(rows);
    return status;
}

sw_status import_range(known t, size_t first, size_t count, size_t erased, int version, int how) {
    int64_t *keys = keys_from(first, count);
    float *rows = make_rows(t, keys, count, version);
    int32_t *statuses = NEW(int32_t, count);
    for (size_t i = 0; i < count; i++)
        statuses[i] = i < erased ? SW_ROW_ERASED : (int32_t)(i % 2);
    size_t row_count = how & PACKED ? pack_rows(rows, t.dim, statuses, count) : count;
    sw_status status =
        sw_table_import(t.table, keys, count, rows, row_count, statuses, how & REPLACE);
    free(statuses);
    free(rows);
    free(keys);
    return status;
}

typedef void batch_action(known t, const int64_t *keys, size_t count, int version);

static void in_batches(batch_action *act, known t, size_t first, size_t count, int version) {
    for (size_t done = 0; done < count; done += BATCH) {
        size_t size = smaller(BATCH, count - done);
        int64_t *keys = keys_from(first + done, size);
        act(t, keys, size, version);
        free(keys);
    }
}

static void put_batch(known t, const int64_t *keys, size_t count, int version) {
    OK(put_keys(t, keys, count, version, NULL));
}

static void bump_batch(known t, const int64_t *keys, size_t count, int version) {
    (void)version;
    OK(bump_keys(t, keys, count, NULL));
}

static void erase_batch(known t, const int64_t *keys, size_t count, int version) {
    (void)version;
    OK(sw_table_erase(t.table, keys, count));
}

static void expect_batch(known t, const int64_t *keys, size_t count, int version) {
    int versions[BATCH];
    OK(read_versions(t, keys, count, versions));
    for (size_t i = 0; i < count; i++)
        if (versions[i] != version)
            fail_msg("key %lld is at version %d, not %d", (long long)keys[i], versions[i], version);
}

void put_range(known t, size_t first, size_t count, int version) {
    in_batches(put_batch, t, first, count, version);
}

void bump_range(known t, size_t first, size_t count) {
    in_batches(bump_batch, t, first, count, 0);
}

void erase_range(known t, size_t first, size_t count) {
    in_batches(erase_batch, t, first, count, 0);
}

void expect_range(known t, size_t first, size_t count, int version) {
    in_batches(expect_batch, t, first, count, version);
}

known open_known_sums(sw_context *context, size_t dim) {
    sw_optimizer adding = optimizer_of(SW_OPTIMIZER_SGD, 1);
    adding.maximize = true;
    sw_table_options options = options_of(dim, &adding);
    options.default_value = SW_DEFAULT_CONSTANT;
    options.default_constant = -0.0;
    return (known){open_table(context, options), dim};
}

void add_to_sums(known sums, size_t first, size_t count) {
    int64_t *keys = keys_from(first, count);
    float *rows = new_rows(count, sums.dim);
    OK(calls_by(known_route)->get(sums.table, keys, count, true, rows));
    OK(bump_keys(sums, keys, count, NULL));
    free(rows);
    free(keys);
}

void tick(known t, int times) {
    for (int i = 0; i < times; i++)
        OK(calls_by(known_route)->put(t.table, NULL, 0, NULL, NULL));
}

size_t put_until(known t, size_t first, size_t batch, sw_status status) {
    for (; first < MORE_ROWS_THAN_ANY_TEST_FITS; first += batch) {
        int64_t *keys = keys_from(first, batch);
        sw_status got = put_keys(t, keys, batch, 0, NULL);
        free(keys);
        if (got != SW_OK) {
            FAILS(got, status, "");
            return first;
        }
    }
    fail_msg("%zu rows went in, and no put failed", first);
    return first;
}

size_t fill_to_the_brim(known t) {
    size_t rows = 0;
    for (size_t batch = 256; batch > 0; batch /= 16)
        rows = put_until(t, rows, batch, SW_ERROR_BUDGET);
    return rows;
}

static void count_until_refused(sw_table *table) {
    enum {
        STEP = 500
    };
    float rows[STEP];
    for (size_t first = 0;; first += STEP) {
        AT_MOST(first, TINY);
        int64_t *keys = keys_from(first, STEP);
        sw_status status = sw_table_get(table, keys, STEP, true, rows);
        free(keys);
        if (status != SW_OK) {
            FAILS(status, SW_ERROR_BUDGET, "offload_cpu_size");
            assert_int_equal(table_stats(table).pending_keys, first);
            return;
        }
    }
}

spent spend_both_budgets(void) {
    spent s = {.context = open_context(TINY, 4 * MIB)};
    sw_table_options options = options_of(1, NULL);
    options.permit_filter_value = 2;
    s.counts = open_table(s.context, options);
    s.t = open_known(s.context, 128);
    s.rows = fill_to_the_brim(s.t);
    expect_message("offload_disk_size");
    count_until_refused(s.counts);
    return s;
}

void close_spent(spent s) {
    sw_table_close(s.counts);
    sw_table_close(s.t.table);
    close_context(s.context);
}
