#include "known.h"

enum {
    VALUE_MASK = (1 << 20) - 1,
    BATCH = 2048,
    MORE_ROWS_THAN_ANY_TEST_FITS = 50000000,
};

sw_table_options known_options(size_t dim) {
    static const sw_optimizer sgd = {.size = sizeof sgd, .kind = SW_OPTIMIZER_SGD, .lr = 1};
    sw_table_options options = options_of(dim, &sgd);
    options.missing_value = SW_MISSING_ZEROS;
    return options;
}

known open_known(sw_context *context, size_t dim) {
    return (known){open_table(context, known_options(dim)), dim};
}

int64_t key_at(size_t number) {
    return (int64_t)scramble(number);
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

sw_status put_keys(known t, const int64_t *keys, size_t count, int version, bool *applied) {
    float *rows = new_rows(count, t.dim);
    for (size_t i = 0; i < count; i++)
        make_row(keys[i], version, t.dim, rows + i * t.dim);
    sw_status status = sw_table_put(t.table, keys, count, rows, applied);
    free(rows);
    return status;
}

sw_status bump_keys(known t, const int64_t *keys, size_t count, bool *applied) {
    float *gradients = new_rows(count, t.dim);
    fill(gradients, count * t.dim, -1);
    sw_status status = sw_table_apply_gradients(t.table, keys, count, gradients, applied);
    free(gradients);
    return status;
}

sw_status read_versions(known t, const int64_t *keys, size_t count, int *versions) {
    float *rows = new_rows(count, t.dim);
    sw_status status = sw_table_get(t.table, keys, count, false, rows);
    for (size_t i = 0; i < count; i++)
        versions[i] = version_of(keys[i], rows + i * t.dim, t.dim);
    free(rows);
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
