/* The shared tables: their keys, and the checks of their rows against the model. */
#include <xxhash.h>

#include "batch.h"

enum {
    RUN = 512,
    USUAL_BATCH = 600,
    /* Enough for several threads to share a call, or for it to be grouped in pieces. */
    LARGE_BATCH = 4500,
};

static const struct {
    const char *name;
    size_t dim;
    uint64_t permit;
    uint64_t eighths; /* Of the scene's bytes. */
} KINDS[SHARED_TABLES] = {{"wide", 700, 1, 4}, {"usual", 250, 2, 3}, {"narrow", 100, 1, 1}};

/* Batches */

static batch new_batch(shared_table *s, size_t count) {
    batch b = {s,
               count,
               NEW(size_t, count),
               NEW(int64_t, count),
               new_rows(count, s->t.dim),
               .bags = (count + BAG - 1) / BAG};
    b.offsets = NEW(int64_t, b.bags);
    for (size_t bag = 0; bag < b.bags; bag++)
        b.offsets[bag] = (int64_t)(bag * BAG);
    return b;
}

static void set_key(const batch *b, size_t i, size_t number) {
    b->numbers[i] = number;
    b->keys[i] = key_at(number);
}

shared_table *draw_table(actor *a) {
    return &a->world->tables[draw(a, SHARED_TABLES)];
}

batch draw_batch(actor *a, whose keys) {
    shared_table *s = draw_table(a);
    size_t stride = keys == OWN ? a->world->scene.actors : 1;
    size_t choices = s->keys / stride;
    bool is_large = s->t.dim <= 100 && draw(a, 40) == 0;
    batch b = new_batch(s, is_large ? LARGE_BATCH : draw_size(a, USUAL_BATCH));
    uint64_t manner = draw(a, 4);
    size_t start = draw(a, choices);
    for (size_t i = 0; i < b.count; i++) {
        size_t choice = manner == 0   ? (start + i) % choices
                        : manner == 1 ? draw(a, 1 + choices / 8)
                                      : draw(a, choices);
        set_key(&b, i, choice * stride + (keys == OWN ? a->number : 0));
    }
    return b;
}

batch batch_of_run(shared_table *s, size_t first, size_t most) {
    batch b = new_batch(s, smaller(most, s->keys - first));
    for (size_t i = 0; i < b.count; i++)
        set_key(&b, i, first + i);
    return b;
}

void free_batch(const batch *b) {
    free(b->offsets);
    free(b->rows);
    free(b->keys);
    free(b->numbers);
}

/* Checks */

int *note_states(const shared_table *s) {
    int *states = NEW(int, s->keys);
    for (size_t number = 0; number < s->keys; number++)
        states[number] = PEEK(s->histories[number].confirmed);
    fence();
    return states;
}

int version_in(const shared_table *s, size_t number, const float *row) {
    if (row[0] == 0 && memcmp(row, row + 1, (s->t.dim - 1) * sizeof *row) == 0) // NOLINT
        return NO_VERSION;
    int version = version_of(key_at(number), row, s->t.dim);
    if (version == NO_VERSION)
        fail_msg("row %zu of table %s is not whole", number, s->name);
    return version;
}

void expect_possible(const shared_table *s, size_t number, int earliest, int version) {
    history *h = &s->histories[number];
    if (!is_possible(h, earliest, version))
        fail_msg("row %zu of table %s is at version %d, not from %d to %d; last erased at %d",
                 number, s->name, version, earliest, PEEK(h->announced), PEEK(h->erased));
}

void expect_copy(shared_table *s, const int *earliest, sw_table *copy) {
    fence();
    for (size_t first = 0; first < s->keys; first += RUN) {
        batch b = batch_of_run(s, first, RUN);
        OK(sw_table_get(copy, b.keys, b.count, false, b.rows));
        for (size_t i = 0; i < b.count; i++)
            expect_possible(s, first + i, earliest[first + i],
                            version_in(s, first + i, row_at(&b, i)));
        free_batch(&b);
    }
}

/* The digest is computed as the manual defines it. */
void check_shared_table(world *w, shared_table *s) {
    float *row = new_rows(1, s->t.dim);
    uint64_t rows = 0;
    uint64_t digest = 0;
    for (size_t number = 0; number < s->keys; number++) {
        int version = version_now(&s->histories[number]);
        if (version == NO_VERSION)
            continue;
        make_row(key_at(number), version, s->t.dim, row);
        digest += XXH3_64bits_withSeed(row, s->t.dim * sizeof *row, (uint64_t)key_at(number));
        rows++;
    }
    free(row);
    sw_table_stats stats = table_stats(s->t.table);
    assert_int_equal(stats.rows, rows);
    assert_int_equal(stats.pending_keys, 0);
    assert_int_equal(digest_of(s->t.table), digest);
    assert_in_range(stats.clock, s->ticks, s->ticks + w->full_disks);
}

/* Lifetime */

/* A row that a lookup makes is zeros, and so reads as none until its owner has put it. */
void open_shared_table(world *w, size_t number) {
    shared_table *s = &w->tables[number];
    size_t dim = KINDS[number].dim;
    sw_table_options options = known_options(dim);
    options.default_value = SW_DEFAULT_CONSTANT;
    options.permit_filter_value = KINDS[number].permit;
    s->t = (known){open_table(w->context, options), dim};
    s->name = KINDS[number].name;
    s->keys = w->scene.table_bytes / 8 * KINDS[number].eighths / (dim * sizeof(float));
    s->histories = NEW(history, s->keys);
    s->replica = NEW(int, s->keys);
    for (size_t key = 0; key < s->keys; key++)
        s->replica[key] = NO_VERSION;
    pthread_rwlock_init(&s->writing, NULL);
    pthread_mutex_init(&s->exporting, NULL);
}

void close_shared_table(shared_table *s) {
    sw_table_close(s->t.table);
    free(s->replica);
    free(s->histories);
}
