#include "model.h"

#include <math.h>

#include "table/support/reference.h"

/* Well above what float32 state drifts from the reference, and far below one update. */
static const double TOLERANCE = 2e-5;

typedef struct entry {
    bool has_row;
    uint64_t count; /* Occurrences towards admission. */
    uint64_t stamp; /* The clock at the row's last write, or at the key's last counting. */
} entry;

struct model {
    const sw_table_options *options;
    sw_context *context;
    sw_optimizer optimizer;
    size_t dim;
    int64_t keys[KEY_IDS];
    entry entries[KEY_IDS];
    uint64_t changes[KEY_IDS];
    uint64_t losses[KEY_IDS];
    element *rows;
    float *first_values;
    uint64_t clock;
    uint64_t updates;
    uint64_t lookups;
    uint64_t admitted;
    uint64_t expired;
    uint64_t skipped;
};

static void learn_first_values(model *m) {
    sw_table_options options = *m->options;
    options.missing_value = SW_MISSING_DEFAULT;
    sw_table *empty = open_table(m->context, options);
    OK(sw_table_get(empty, m->keys, KEY_IDS, false, m->first_values));
    sw_table_close(empty);
    for (size_t i = 0; i < KEY_IDS * m->dim; i++) {
        float value = m->first_values[i];
        if (options.default_value == SW_DEFAULT_CONSTANT)
            value = (float)options.default_constant;
        if (options.default_value == SW_DEFAULT_ROW)
            value = options.default_row[i % m->dim];
        m->first_values[i] = round_to(options.value_dtype, value);
    }
}

model *model_create(const shape *of, sw_context *context) {
    model *m = NEW(model, 1);
    m->options = &of->options;
    m->context = context;
    m->optimizer = of->optimizer;
    m->dim = of->dim;
    m->rows = NEW(element, KEY_IDS * m->dim);
    m->first_values = new_rows(KEY_IDS, m->dim);
    for (size_t id = 0; id < KEY_IDS; id++)
        m->keys[id] = key_of(of, id);
    learn_first_values(m);
    return m;
}

void model_close(model *m) {
    if (!m)
        return;
    free(m->rows);
    free(m->first_values);
    free(m);
}

static element *row_of(const model *m, size_t id) {
    return m->rows + id * m->dim;
}

static float value_of(const model *m, size_t id, size_t i) {
    if (m->entries[id].has_row)
        return (float)row_of(m, id)[i].value;
    return m->options->missing_value == SW_MISSING_ZEROS ? 0 : m->first_values[id * m->dim + i];
}

static void admit(model *m, size_t id) {
    m->entries[id] = (entry){.has_row = true, .stamp = m->clock};
    for (size_t i = 0; i < m->dim; i++)
        row_of(m, id)[i] = fresh_element(&m->optimizer, m->first_values[id * m->dim + i]);
    m->admitted++;
    m->changes[id]++;
}

static void forget(model *m, size_t id) {
    m->changes[id] += m->entries[id].has_row;
    m->losses[id] += m->entries[id].has_row || m->entries[id].count > 0;
    m->entries[id] = (entry){0};
}

static void clear(model *m) {
    for (size_t id = 0; id < KEY_IDS; id++)
        forget(m, id);
}

static void look_up(model *m, const call *c) {
    m->lookups += c->count;
    for (size_t k = 0; c->insert && k < c->count; k++) {
        entry *e = &m->entries[c->ids[k]];
        if (e->has_row)
            continue;
        e->stamp = m->clock;
        if (++e->count >= m->options->permit_filter_value)
            admit(m, c->ids[k]);
    }
}

static uint64_t sweep(model *m) {
    uint64_t limit = m->options->evict_filter_value;
    uint64_t erased = 0;
    for (size_t id = 0; limit && id < KEY_IDS; id++) {
        if (m->clock - m->entries[id].stamp > limit) {
            erased += m->entries[id].has_row;
            forget(m, id);
        }
    }
    m->expired += erased;
    return erased;
}

static void sweep_if_due(model *m) {
    if (m->options->evict_filter_value && m->clock % m->options->evict_filter_value == 0)
        sweep(m);
}

static void check_get(model *m, const call *c, const outcome *result) {
    look_up(m, c);
    float *wanted = NEW(float, result->floats);
    for (size_t k = 0; k < c->count; k++)
        for (size_t i = 0; i < m->dim; i++)
            wanted[k * m->dim + i] = value_of(m, c->ids[k], i);
    expect_floats(result->rows, wanted, result->floats);
    free(wanted);
}

static float weight_of(const call *c, size_t k) {
    return c->weights ? c->weights[k] : 1;
}

static float divisor_of(const call *c, size_t bag) {
    size_t length = bag_end(c, bag) - (size_t)c->offsets[bag];
    return c->mode == SW_POOL_MEAN && length ? (float)length : 1;
}

static void check_pool(model *m, const call *c, const outcome *result) {
    look_up(m, c);
    float *wanted = NEW(float, result->floats);
    for (size_t bag = 0; bag < c->bags; bag++) {
        float *sum = wanted + bag * m->dim;
        for (size_t k = (size_t)c->offsets[bag]; k < bag_end(c, bag); k++)
            for (size_t i = 0; i < m->dim; i++)
                sum[i] += weight_of(c, k) * value_of(m, c->ids[k], i);
        for (size_t i = 0; i < m->dim; i++)
            sum[i] /= divisor_of(c, bag);
    }
    expect_floats(result->rows, wanted, result->floats);
    free(wanted);
}

static void store(model *m, size_t id, const float *row) {
    if (!m->entries[id].has_row)
        admit(m, id);
    m->entries[id].stamp = m->clock;
    m->changes[id]++;
    for (size_t i = 0; i < m->dim; i++)
        row_of(m, id)[i].value = round_to(m->options->value_dtype, row[i]);
}

static void put(model *m, const call *c) {
    m->clock++;
    for (size_t k = 0; k < c->count; k++)
        store(m, c->ids[k], c->input + k * m->dim);
    sweep_if_due(m);
}

static void import(model *m, const call *c) {
    if (c->replace)
        clear(m);
    for (size_t k = 0; k < c->count; k++) {
        if (c->statuses && c->statuses[k] == SW_ROW_ERASED)
            forget(m, c->ids[k]);
        else
            store(m, c->ids[k], c->input + k * m->dim);
    }
}

/* Each key's gradient, by id; the caller frees them. */
static float *sum_gradients(const model *m, const call *c) {
    float *sums = new_rows(KEY_IDS, m->dim);
    size_t bag = 0;
    for (size_t k = 0; k < c->count; k++) {
        size_t source = k;
        float factor = 1;
        if (c->verb == APPLY_POOLED) {
            while (bag_end(c, bag) <= k)
                bag++;
            source = bag;
            factor = weight_of(c, k) / divisor_of(c, bag);
        }
        for (size_t i = 0; i < m->dim; i++)
            sums[c->ids[k] * m->dim + i] += factor * c->input[source * m->dim + i];
    }
    return sums;
}

static void adopt_row(model *m, size_t id, const float *actual) {
    for (size_t i = 0; i < m->dim; i++) {
        double wanted = row_of(m, id)[i].value;
        double slack = TOLERANCE * (1 + fabs(wanted)) + spacing_at(m->options->value_dtype, wanted);
        if (!(fabs(actual[i] - wanted) <= slack))
            fail_msg("at clock %llu, element %zu of key %lld became %.9g, not %.9g",
                     (unsigned long long)m->clock, i, (long long)m->keys[id], actual[i], wanted);
        row_of(m, id)[i].value = actual[i];
    }
}

static void check_update(model *m, const call *c, sw_table *table) {
    m->clock++;
    m->updates++;
    float *gradients = sum_gradients(m, c);
    float *actual = new_rows(c->count, m->dim);
    OK(sw_table_get(table, c->keys, c->count, false, actual));
    for (size_t k = 0; k < c->count; k++) {
        size_t id = c->ids[k];
        entry *e = &m->entries[id];
        m->skipped += !e->has_row;
        if (!e->has_row || e->stamp == m->clock)
            continue;
        e->stamp = m->clock;
        m->changes[id]++;
        reference_update(&m->optimizer, m->updates, gradients + id * m->dim, m->dim, row_of(m, id));
        adopt_row(m, id, actual + k * m->dim);
    }
    free(actual);
    free(gradients);
    sweep_if_due(m);
}

uint64_t model_digest(const model *m) {
    sw_table_options options = *m->options;
    options.evict_filter_value = 0;
    sw_table *copy = open_table(m->context, options);
    float *row = NEW(float, m->dim);
    for (size_t id = 0; id < KEY_IDS; id++) {
        if (!m->entries[id].has_row)
            continue;
        model_row(m, id, row);
        OK(sw_table_put(copy, &m->keys[id], 1, row, NULL));
    }
    uint64_t digest = digest_of(copy);
    free(row);
    sw_table_close(copy);
    return digest;
}

static void check_stats(const model *m, const sw_table_stats *stats) {
    uint64_t rows = 0;
    uint64_t pending = 0;
    for (size_t id = 0; id < KEY_IDS; id++) {
        rows += m->entries[id].has_row;
        pending += m->entries[id].count > 0;
    }
    assert_int_equal(stats->rows, rows);
    assert_int_equal(stats->pending_keys, pending);
    assert_int_equal(stats->clock, m->clock);
    assert_int_equal(stats->lookups, m->lookups);
    assert_int_equal(stats->admitted, m->admitted);
    assert_int_equal(stats->expired, m->expired);
    assert_int_equal(stats->skipped, m->skipped);
    assert_int_equal(stats->table_bytes, rows * stats->row_bytes);
}

void model_check(model *m, const call *c, const outcome *result, sw_table *table) {
    uint64_t own_lookups = 0;
    switch (c->verb) {
    case GET:
        check_get(m, c, result);
        break;
    case POOL:
        check_pool(m, c, result);
        break;
    case PUT:
        put(m, c);
        break;
    case IMPORT:
        import(m, c);
        break;
    case APPLY:
    case APPLY_POOLED:
        check_update(m, c, table);
        own_lookups = c->count;
        break;
    case ERASE:
        for (size_t k = 0; k < c->count; k++)
            forget(m, c->ids[k]);
        break;
    case CONTAINS:
        for (size_t k = 0; k < c->count; k++)
            assert_int_equal(result->found[k], m->entries[c->ids[k]].has_row);
        break;
    case CLEAR:
        clear(m);
        break;
    case EVICT:
        assert_int_equal(result->number, sweep(m));
        break;
    case SET_LR:
        m->optimizer.lr = c->lr;
        break;
    case DIGEST:
        assert_int_equal(result->number, model_digest(m));
        break;
    case CREATE:
    case PREFETCH:
        break;
    }
    check_stats(m, &result->stats);
    m->lookups += own_lookups;
}

key_state model_key(const model *m, size_t id) {
    return (key_state){m->entries[id].has_row, m->entries[id].count > 0, m->changes[id],
                       m->losses[id]};
}

void model_row(const model *m, size_t id, float *row) {
    for (size_t i = 0; i < m->dim; i++)
        row[i] = m->entries[id].has_row ? value_of(m, id, i) : 0;
}
