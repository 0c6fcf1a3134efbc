/* Moves that read the shared tables. They work however spent the budgets or full the disk. */
#include "batch.h"

static int *note_batch(const batch *b) {
    int *earliest = NEW(int, b->count);
    for (size_t i = 0; i < b->count; i++)
        earliest[i] = PEEK(history_at(b, i)->confirmed);
    fence();
    return earliest;
}

static sw_status get(const table_calls *calls, const batch *b) {
    return calls->get(b->table->t.table, b->keys, b->count, false, b->rows);
}

static sw_status pool(const table_calls *calls, const batch *b) {
    return calls->pool(b->table->t.table, b->keys, b->count, b->offsets, b->bags, SW_POOL_SUM, NULL,
                       false, b->rows);
}

/* A full disk may keep a table from getting any memory on the device; then only host buffers work.
 * No other actor can give it some meanwhile. */
static void read_batch(actor *a, const batch *b,
                       sw_status (*attempt)(const table_calls *, const batch *)) {
    sw_status status = attempt(calls_by(known_route), b);
    if (known_route && met_full_disk(a, status)) {
        assert_int_equal(table_stats(b->table->t.table).device_bytes, 0);
        status = attempt(calls_by(NULL), b);
    }
    OK(status);
}

bool look_up(actor *a, const batch *b, bool insert) {
    const table_calls *calls = calls_by(known_route);
    int *earliest = note_batch(b);
    bool served = true;
    if (insert) {
        TRY(a, calls->get(b->table->t.table, b->keys, b->count, true, b->rows));
        served = !REFUSED(a);
    } else {
        read_batch(a, b, get);
    }
    fence();
    for (size_t i = 0; served && i < b->count; i++)
        expect_possible(b->table, b->numbers[i], earliest[i],
                        version_in(b->table, b->numbers[i], row_at(b, i)));
    free(earliest);
    return served;
}

void read_rows(actor *a) {
    batch b = draw_batch(a, ANYBODYS);
    look_up(a, &b, false);
    free_batch(&b);
}

void prefetch_rows(actor *a) {
    batch b = draw_batch(a, ANYBODYS);
    OK(sw_table_prefetch(b.table->t.table, b.keys, b.count));
    if (draw(a, 2))
        look_up(a, &b, false);
    free_batch(&b);
}

static void expect_sum(const batch *b, size_t bag) {
    size_t dim = b->table->t.dim;
    float *sum = new_rows(2, dim);
    float *term = sum + dim;
    for (size_t i = bag * BAG; i < smaller((bag + 1) * BAG, b->count); i++) {
        int version = version_now(history_at(b, i));
        make_row(b->keys[i], version, dim, term);
        for (size_t k = 0; version != NO_VERSION && k < dim; k++)
            sum[k] += term[k];
    }
    assert_memory_equal(row_at(b, bag), sum, dim * sizeof *sum);
    free(sum);
}

/* A sum does not tell its terms' versions, so these are the actor's own. */
void pool_rows(actor *a) {
    batch b = draw_batch(a, OWN);
    pthread_rwlock_rdlock(&b.table->writing);
    read_batch(a, &b, pool);
    for (size_t bag = 0; bag < b.bags; bag++)
        expect_sum(&b, bag);
    pthread_rwlock_unlock(&b.table->writing);
    free_batch(&b);
}

void find_rows(actor *a) {
    batch b = draw_batch(a, ANYBODYS);
    bool *found = NEW(bool, b.count);
    int *earliest = note_batch(&b);
    OK(sw_table_contains(b.table->t.table, b.keys, b.count, found));
    fence();
    for (size_t i = 0; i < b.count; i++) {
        history *h = history_at(&b, i);
        if (!found[i])
            expect_possible(b.table, b.numbers[i], earliest[i], NO_VERSION);
        else if (PEEK(h->erased) == earliest[i] && PEEK(h->announced) == earliest[i])
            fail_msg("row %zu of table %s is found, though erased", b.numbers[i], b.table->name);
    }
    free(earliest);
    free(found);
    free_batch(&b);
}
