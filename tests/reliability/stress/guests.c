/* Objects that one actor uses at a time. The guests come and go, and take what the budgets have
 * left; the residents stay. */
#include "moves.h"
#include "tensor/support/trainee.h"

enum {
    GUEST_BATCH = 64,
    ENDLESS = INT32_MAX,
};

/* Guests */

static void dismiss_table(actor *a) {
    expect_range(a->guest_table, 0, a->guest_rows, 0);
    assert_int_equal(table_stats(a->guest_table.table).rows, a->guest_rows);
    int64_t *keys = keys_from(0, a->guest_rows);
    OK(sw_table_prefetch(a->guest_table.table, keys, a->guest_rows));
    sw_table_close(a->guest_table.table);
    free(keys);
    a->guest_table.table = NULL;
}

static bool grow_table(actor *a) {
    int64_t *keys = keys_from(a->guest_rows, GUEST_BATCH);
    size_t full_disks = a->full_disks;
    TRY(a, put_keys(a->guest_table, keys, GUEST_BATCH, 0, NULL));
    bool refused = REFUSED(a);
    if (refused && a->full_disks > full_disks)
        OK(sw_table_erase(a->guest_table.table, keys, GUEST_BATCH));
    a->guest_rows += refused ? 0 : GUEST_BATCH;
    free(keys);
    return !refused;
}

void host_a_table(actor *a) {
    known_route = NULL;
    if (a->guest_table.table) {
        dismiss_table(a);
        return;
    }
    a->guest_table.dim = 32 + draw(a, 600);
    a->guest_rows = 0;
    sw_table_options options = known_options(a->guest_table.dim);
    TRY(a, sw_table_create(a->world->context, &options, &a->guest_table.table));
    if (REFUSED(a))
        return;
    size_t rows = draw_size(a, a->world->scene.where.host) / a->guest_table.dim / sizeof(float);
    while (a->guest_rows < rows && grow_table(a))
        continue;
}

static void dismiss_tensor(actor *a) {
    expect_tensor(a->guest_tensor, a->guest_pattern);
    OK(sw_tensor_prefetch(a->guest_tensor, 0, tensor_info(a->guest_tensor).bytes));
    sw_tensor_close(a->guest_tensor);
    a->guest_tensor = NULL;
}

void host_a_tensor(actor *a) {
    if (a->guest_tensor) {
        dismiss_tensor(a);
        return;
    }
    size_t bytes = draw_size(a, a->world->scene.where.host);
    sw_role role = (sw_role)draw(a, SW_ROLE_ACTIVATION + 1);
    TRY(a, try_tensor(a->world->context, bytes, role, &a->guest_tensor));
    if (REFUSED(a))
        return;
    if (draw(a, 4) == 0)
        OK(sw_tensor_isolate(a->guest_tensor));
    a->guest_pattern = draw(a, 8);
    if (a->guest_pattern != 0)
        MUST(a, write_pattern(a->guest_tensor, 0, bytes, a->guest_pattern));
}

void dismiss_guests(actor *a) {
    if (a->guest_table.table)
        dismiss_table(a);
    if (a->guest_tensor)
        dismiss_tensor(a);
}

/* Residents */

/* The model cannot follow a call that a full disk has stopped midway. */
static bool has_troupe(const world *w) {
    return !w->scene.disk_fills;
}

static void play_one_call(world *w) {
    troupe *t = &w->troupe;
    call c = make_call(t->script, t->played++, ENDLESS, t->shapes);
    outcome result = perform(&c, w->context, &t->tables[c.slot]);
    if (result.status == SW_OK && c.verb == CREATE) {
        model_close(t->models[c.slot]);
        t->models[c.slot] = model_create(c.shape, w->roomy);
        t->shapes[c.slot] = c.shape;
    }
    if (result.status == SW_OK)
        model_check(t->models[c.slot], &c, &result, t->tables[c.slot]);
    else
        TALLY(w->refusals, 1);
    free_call(&c, &result);
}

void play_the_script(actor *a) {
    world *w = a->world;
    if (!has_troupe(w) || pthread_mutex_trylock(&w->troupe.turn) != 0)
        return;
    play_one_call(w);
    pthread_mutex_unlock(&w->troupe.turn);
}

void open_troupe(world *w) {
    w->troupe.script = draw(w->actors, UINT32_MAX);
    for (w->troupe.played = 0; has_troupe(w) && w->troupe.played < SLOTS;)
        play_one_call(w);
}

void close_troupe(world *w) {
    troupe *t = &w->troupe;
    for (size_t slot = 0; slot < SLOTS; slot++) {
        model_close(t->models[slot]);
        sw_table_close(t->tables[slot]);
        t->models[slot] = NULL;
        t->tables[slot] = NULL;
    }
}

void step_adamw(actor *a) {
    world *w = a->world;
    pupil *p = &w->pupils[draw(a, TRAINEES)];
    if (pthread_mutex_trylock(&p->turn) != 0)
        return;
    MUST(a, sw_adamw_step(w->context, &p->crowded, 1));
    p->crowded.step++;
    step_trainees(w->roomy, &p->roomy, 1);
    assert_int_equal(trainee_digest(&p->crowded), trainee_digest(&p->roomy));
    pthread_mutex_unlock(&p->turn);
}

void open_pupils(world *w) {
    size_t elements = w->scene.tensor_bytes / 128 + 1;
    for (size_t i = 0; i < TRAINEES; i++) {
        pupil *p = &w->pupils[i];
        sw_dtype dtype = i % 2 ? SW_BFLOAT16 : SW_FLOAT32;
        pthread_mutex_init(&p->turn, NULL);
        p->crowded = open_trainee(w->context, elements, dtype, dtype, i);
        p->roomy = open_trainee(w->roomy, elements, dtype, dtype, i);
    }
}

void close_pupils(world *w) {
    for (size_t i = 0; i < TRAINEES; i++) {
        close_trainee(&w->pupils[i].crowded);
        close_trainee(&w->pupils[i].roomy);
    }
}
