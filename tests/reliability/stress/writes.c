/* Moves that change an actor's own keys in the shared tables. */
#include "batch.h"

enum {
    RUN = 256
};

static batch begin_writing(actor *a) {
    batch b = draw_batch(a, OWN);
    pthread_rwlock_rdlock(&b.table->writing);
    return b;
}

static void end_writing(const batch *b) {
    pthread_rwlock_unlock(&b->table->writing);
    free_batch(b);
}

static void confirm_all(const batch *b) {
    fence();
    for (size_t i = 0; i < b->count; i++)
        confirm(history_at(b, i));
}

static void announce_writes(const batch *b) {
    for (size_t i = 0; i < b->count; i++)
        announce_write(history_at(b, i));
    fence();
}

static void make_announced_rows(const batch *b) {
    for (size_t i = 0; i < b->count; i++)
        make_row(b->keys[i], PEEK(history_at(b, i)->announced), b->table->t.dim, row_at(b, i));
}

static void erase(const batch *b) {
    for (size_t i = 0; i < b->count; i++)
        announce_erasure(history_at(b, i));
    fence();
    OK(sw_table_erase(b->table->t.table, b->keys, b->count));
    confirm_all(b);
}

/* A refusal must have changed nothing. An earlier try that met a full disk may have. */
static void take_back(actor *a, const batch *b, bool untouched) {
    if (!untouched) {
        erase(b);
        return;
    }
    for (size_t i = 0; i < b->count; i++)
        POKE(history_at(b, i)->announced, PEEK(history_at(b, i)->confirmed));
    look_up(a, b, false);
}

static void put_announced(actor *a, const batch *b, bool untouched) {
    size_t full_disks = a->full_disks;
    make_announced_rows(b);
    TRY(a, calls_by(known_route)->put(b->table->t.table, b->keys, b->count, b->rows, NULL));
    if (REFUSED(a)) {
        take_back(a, b, untouched && a->full_disks == full_disks);
        return;
    }
    TALLY(b->table->ticks, 1);
    confirm_all(b);
}

void populate(actor *a, shared_table *s) {
    for (size_t first = 0; first < s->keys; first += RUN) {
        batch b = batch_of_run(s, first, RUN);
        announce_writes(&b);
        put_announced(a, &b, true);
        free_batch(&b);
    }
}

void age_log(actor *a, shared_table *s) {
    for (size_t i = 0; i < 3 * s->keys / 2; i++) {
        batch b = batch_of_run(s, draw(a, s->keys), 1);
        announce_writes(&b);
        put_announced(a, &b, true);
        free_batch(&b);
    }
}

void put_rows(actor *a) {
    batch b = begin_writing(a);
    announce_writes(&b);
    put_announced(a, &b, true);
    end_writing(&b);
}

void admit_rows(actor *a) {
    batch b = begin_writing(a);
    size_t full_disks = a->full_disks;
    announce_writes(&b);
    if (look_up(a, &b, true))
        put_announced(a, &b, false);
    else
        take_back(a, &b, a->full_disks == full_disks);
    end_writing(&b);
}

void erase_rows(actor *a) {
    batch b = begin_writing(a);
    b.count = 1 + b.count / 4;
    erase(&b);
    end_writing(&b);
}

void clear_rows(actor *a) {
    shared_table *s = draw_table(a);
    pthread_rwlock_wrlock(&s->writing);
    for (size_t number = 0; number < s->keys; number++)
        announce_erasure(&s->histories[number]);
    fence();
    OK(sw_table_clear(s->t.table));
    fence();
    for (size_t number = 0; number < s->keys; number++)
        confirm(&s->histories[number]);
    populate(a, s);
    pthread_rwlock_unlock(&s->writing);
}

void import_rows(actor *a) {
    batch b = begin_writing(a);
    size_t full_disks = a->full_disks;
    int32_t *statuses = NEW(int32_t, b.count);
    int *erased_before = NEW(int, b.count);
    uint64_t salt = draw(a, UINT32_MAX);
    for (size_t i = 0; i < b.count; i++) {
        statuses[i] = scramble(b.numbers[i] + salt) % 5 ? SW_ROW_MODIFIED : SW_ROW_ERASED;
        erased_before[i] = PEEK(history_at(&b, i)->erased);
        (statuses[i] == SW_ROW_ERASED ? announce_erasure : announce_write)(history_at(&b, i));
    }
    fence();
    make_announced_rows(&b);
    TRY(a, sw_table_import(b.table->t.table, b.keys, b.count, b.rows, b.count, statuses, false));
    if (REFUSED(a)) {
        bool untouched = a->full_disks == full_disks;
        for (size_t i = b.count; untouched && i-- > 0;)
            POKE(history_at(&b, i)->erased, erased_before[i]);
        take_back(a, &b, untouched);
    } else {
        confirm_all(&b);
    }
    free(erased_before);
    free(statuses);
    end_writing(&b);
}

/* Gradients */

static void announce_bumps(const batch *b) {
    for (size_t i = 0; i < b->count; i++)
        if (version_now(history_at(b, i)) != NO_VERSION)
            announce_write(history_at(b, i));
    fence();
}

/* After a failure, only the keys that `applied` leaves are tried again. */
static void bump(actor *a, const batch *b, bool pooled) {
    const table_calls *calls = calls_by(known_route);
    sw_table *table = b->table->t.table;
    bool *applied = NEW(bool, b->count);
    size_t count = b->count;
    fill(b->rows, count * b->table->t.dim, -1);
    TRY(a, pooled ? calls->apply_pooled(table, b->keys, count, b->offsets, (count + BAG - 1) / BAG,
                                        SW_POOL_SUM, NULL, b->rows, applied)
                  : calls->apply(table, b->keys, count, b->rows, applied)) {
        size_t left = 0;
        for (size_t i = 0; i < count; i++)
            if (!applied[i])
                b->keys[left++] = b->keys[i];
        count = left;
    }
    OK(a->status);
    free(applied);
}

void bump_rows(actor *a) {
    batch b = begin_writing(a);
    announce_bumps(&b);
    bump(a, &b, draw(a, 2));
    TALLY(b.table->ticks, 1);
    confirm_all(&b);
    end_writing(&b);
}

static void apply_sums(actor *a, const batch *b, sw_table *sums) {
    TRY(a, calls_by(known_route)->get(sums, b->keys, b->count, true, b->rows));
    if (REFUSED(a))
        return;
    fill(b->rows, b->count * b->table->t.dim, -0.5F);
    if (met_full_disk(a, sw_table_apply_gradients(sums, b->keys, b->count, b->rows, NULL)))
        return;
    OK(a->status);
    announce_bumps(b);
    if (met_full_disk(a, sw_table_apply_sums(b->table->t.table, sums, 2))) {
        erase(b); /* It may be half done. */
        return;
    }
    OK(a->status);
    TALLY(b->table->ticks, 1);
    confirm_all(b);
}

void bump_by_sums(actor *a) {
    batch b = begin_writing(a);
    sw_optimizer adding = optimizer_of(SW_OPTIMIZER_SGD, 1);
    adding.maximize = true;
    sw_table_options options = options_of(b.table->t.dim, &adding);
    options.default_value = SW_DEFAULT_CONSTANT;
    options.default_constant = -0.0;
    sw_table *sums;
    TRY(a, sw_table_create(a->world->context, &options, &sums));
    if (!REFUSED(a))
        apply_sums(a, &b, sums);
    sw_table_close(sums);
    end_writing(&b);
}
