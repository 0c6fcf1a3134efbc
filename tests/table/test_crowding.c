/* Tables of very different widths grow and shrink at the edge of both budgets. Only a call that
 * adds keys may be refused, and it then changes nothing. */
#include "support/known.h"

enum {
    TABLES = 6,
    MOST_ROWS = 60000,
    STEPS = SCALED(300),
    LARGEST_BATCH_BYTES = 400000,
};

/* Holds the rows from `first` up to `end`. */
typedef struct tenant {
    known t;
    size_t first;
    size_t end;
    int versions[MOST_ROWS]; /* By row number, modulo MOST_ROWS. */
} tenant;

typedef struct crowd {
    sw_context *context;
    rng random;
    tenant tenants[TABLES];
    size_t refusals;
} crowd;

static bool was_refused(crowd *c, sw_status status) {
    if (status != SW_OK)
        FAILS(status, SW_ERROR_BUDGET, "offload_cpu_size to at least");
    c->refusals += status != SW_OK;
    return status != SW_OK;
}

static void replace(crowd *c, tenant *own) {
    static const size_t dims[] = {1, 2, 7, 30, 100, 500, 1500, 2100, 4200, 8000};
    sw_table_close(own->t.table);
    own->t = (known){NULL, dims[random_below(&c->random, COUNT_OF(dims))]};
    own->first = own->end = 0;
    sw_table_options options = known_options(own->t.dim);
    options.evict_filter_value = random_below(&c->random, 2) * SW_MAX_FILTER_VALUE;
    was_refused(c, sw_table_create(c->context, &options, &own->t.table));
}

static size_t draw_count(crowd *c, const tenant *own, size_t most) {
    size_t limit = LARGEST_BATCH_BYTES / (own->t.dim * sizeof(float) + 32);
    return random_below(&c->random, smaller(most, limit >> random_below(&c->random, 4)) + 1);
}

/* Tries half as many keys after each refusal, which leads right up to the edge. */
static void grow(crowd *c, tenant *own) {
    size_t count = draw_count(c, own, MOST_ROWS - (own->end - own->first));
    int64_t *keys = keys_from(own->end, count);
    uint64_t clock = table_stats(own->t.table).clock;
    while (was_refused(c, put_keys(own->t, keys, count, 0, NULL))) {
        assert_int_not_equal(count, 0);
        count /= 2;
    }
    assert_int_equal(table_stats(own->t.table).clock, clock + 1);
    for (size_t i = 0; i < count; i++)
        own->versions[own->end++ % MOST_ROWS] = 0;
    free(keys);
}

static void shrink(crowd *c, tenant *own) {
    size_t count = draw_count(c, own, own->end - own->first);
    erase_range(own->t, own->first, count);
    own->first += count;
}

static void expect_versions(const tenant *own, const size_t *rows, const int64_t *keys,
                            size_t count) {
    int *versions = NEW(int, count);
    OK(read_versions(own->t, keys, count, versions));
    for (size_t i = 0; i < count; i++)
        assert_int_equal(versions[i], own->versions[rows[i] % MOST_ROWS]);
    free(versions);
}

static void train(crowd *c, tenant *own) {
    size_t count = draw_count(c, own, smaller(own->end - own->first, 500));
    size_t *rows = NEW(size_t, count);
    int64_t *keys = NEW(int64_t, count);
    for (size_t i = 0; i < count; i++) {
        rows[i] = own->first + random_below(&c->random, own->end - own->first);
        keys[i] = key_at(rows[i]);
    }
    if (random_below(&c->random, 2))
        OK(sw_table_prefetch(own->t.table, keys, count));
    OK(bump_keys(own->t, keys, count, NULL));
    for (size_t i = 0; i < count; i++)
        own->versions[rows[i] % MOST_ROWS]++;
    expect_versions(own, rows, keys, count);
    free(keys);
    free(rows);
}

static void expect_every_row(const tenant *own) {
    size_t count = own->end - own->first;
    size_t *rows = NEW(size_t, count);
    int64_t *keys = keys_from(own->first, count);
    for (size_t i = 0; i < count; i++)
        rows[i] = own->first + i;
    expect_versions(own, rows, keys, count);
    free(keys);
    free(rows);
}

static void step(crowd *c) {
    tenant *own = &c->tenants[random_below(&c->random, TABLES)];
    uint64_t choice = random_below(&c->random, 100);
    if (!own->t.table || choice < 2)
        replace(c, own);
    else if (choice < 55)
        grow(c, own);
    else if (choice < 65)
        shrink(c, own);
    else
        train(c, own);
    if (own->t.table)
        assert_int_equal(table_stats(own->t.table).rows, own->end - own->first);
}

static void crowd_into(setup where, uint64_t seed) {
    crowd *c = NEW(crowd, 1);
    c->context = open_context_with(where);
    c->random.state = chosen_seed() << 8 | seed;
    for (size_t steps = 0; steps < STEPS || c->refusals < STEPS; steps++) {
        AT_MOST(steps, 100000);
        step(c);
    }
    for (size_t i = 0; i < TABLES; i++) {
        if (c->tenants[i].t.table)
            expect_every_row(&c->tenants[i]);
        sw_table_close(c->tenants[i].t.table);
    }
    assert_int_equal(context_stats(c->context).disk_bytes, 0);
    close_context(c->context);
    free(c);
}

TEST(tables_crowd_a_context_without_a_disk) {
    crowd_into((setup){.host = 3 * MIB, .disk = 0}, 0);
}

TEST(tables_crowd_a_disk_of_a_few_segments) {
    crowd_into((setup){.host = 2 * MIB, .disk = 300 * KIB}, 1);
}

TEST(tables_crowd_both_budgets) {
    crowd_into((setup){.host = 2 * MIB, .disk = 3 * MIB}, 2);
}

TEST(indexes_crowd_out_the_rows) {
    crowd_into((setup){.host = TINY, .disk = 12 * MIB}, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tables_crowd_a_context_without_a_disk),
        cmocka_unit_test(tables_crowd_a_disk_of_a_few_segments),
        cmocka_unit_test(tables_crowd_both_budgets),
        cmocka_unit_test(indexes_crowd_out_the_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
