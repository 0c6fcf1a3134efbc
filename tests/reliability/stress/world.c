#include <stdio.h>
#include <unistd.h>

#include "moves.h"

enum {
    /* The watchdog counts its own looks, so a machine that stands still sets nothing off. */
    LOOK_MICROSECONDS = 5000,
    LOOKS_AT_A_HANG = 120 * (1000000 / LOOK_MICROSECONDS),
};

/* A sweep goes over whole tables, so it is rarer where they are large. */
#define MOVE(name, weight) \
    { name, #name, weight, false }
#define SWEEP(name, weight) \
    { name, #name, weight, true }
#define LARGE_TABLES (16 * MIB)

static const struct {
    move *make;
    const char *name;
    unsigned weight;
    bool sweeps;
} MOVES[] = {
    MOVE(read_rows, 120),     MOVE(pool_rows, 30),       MOVE(find_rows, 30),
    MOVE(prefetch_rows, 80),  MOVE(put_rows, 100),       MOVE(admit_rows, 50),
    MOVE(bump_rows, 100),     MOVE(bump_by_sums, 15),    MOVE(import_rows, 30),
    MOVE(erase_rows, 40),     SWEEP(clear_rows, 2),      SWEEP(export_rows, 15),
    SWEEP(forget_exports, 2), MOVE(read_stripe, 50),     MOVE(write_stripe, 35),
    MOVE(view_stripe, 35),    MOVE(change_stripe, 35),   MOVE(use_stripe_on_device, 60),
    MOVE(move_tensor, 30),    SWEEP(save_and_check, 10), MOVE(host_a_table, 20),
    MOVE(host_a_tensor, 25),  MOVE(play_the_script, 25), MOVE(step_adamw, 12),
    MOVE(ask_a_table, 20),    MOVE(ask_the_context, 15), SWEEP(digest_rows, 5),
    MOVE(hold_bytes, 12),     MOVE(end_step, 12),        MOVE(swap_a_file, 12),
    MOVE(fill_the_disk, 25),
};

/* Rounds */

static uint64_t weight_of(const actor *a, size_t number) {
    bool is_rare = MOVES[number].sweeps && a->world->scene.table_bytes > LARGE_TABLES;
    return MOVES[number].weight * (is_rare ? 1 : 4);
}

static size_t draw_move(actor *a) {
    uint64_t total = 0;
    for (size_t i = 0; i < COUNT_OF(MOVES); i++)
        total += weight_of(a, i);
    size_t chosen = 0;
    for (uint64_t lot = draw(a, total); lot >= weight_of(a, chosen); chosen++)
        lot -= weight_of(a, chosen);
    return chosen;
}

static void *act(void *argument) {
    actor *a = argument;
    world *w = a->world;
    while (PEEK(a->moves) < w->moves_due) {
        size_t chosen = draw_move(a);
        bool on_device = w->scene.where.device && pthread_mutex_trylock(&w->device_calls) == 0;
        known_route = on_device ? &DEVICE_CALLS : NULL;
        POKE(a->doing, MOVES[chosen].name);
        MOVES[chosen].make(a);
        if (on_device)
            pthread_mutex_unlock(&w->device_calls);
        TALLY(a->moves, 1);
    }
    POKE(a->doing, NULL);
    return NULL;
}

uint64_t moves_made(const world *w) {
    uint64_t moves = 0;
    for (size_t i = 0; i < w->scene.actors; i++)
        moves += PEEK(w->actors[i].moves);
    return moves;
}

/* The others finish their round without an actor that hangs, so the sum comes to stand still. */
static void watch_over(world *w) {
    for (uint64_t seen = 0, looks = 0; seen < w->moves_due * w->scene.actors; looks++) {
        usleep(LOOK_MICROSECONDS);
        uint64_t moves = moves_made(w);
        looks = moves > seen ? 0 : looks;
        seen = moves;
        if (looks < LOOKS_AT_A_HANG)
            continue;
        for (size_t i = 0; i < w->scene.actors; i++)
            if (PEEK(w->actors[i].doing))
                print_error("actor %zu hangs in %s\n", i, PEEK(w->actors[i].doing));
        abort();
    }
}

void play_round(world *w, uint64_t moves) {
    w->moves_due += moves;
    for (actor *a = w->actors; a < w->actors + w->scene.actors; a++)
        assert_int_equal(pthread_create(&a->thread, NULL, act, a), 0);
    watch_over(w);
    for (actor *a = w->actors; a < w->actors + w->scene.actors; a++)
        pthread_join(a->thread, NULL);
    free_the_disk();
}

void check_world(world *w) {
    for (size_t i = 0; i < w->scene.actors; i++)
        dismiss_guests(&w->actors[i]);
    for (size_t i = 0; i < SHARED_TABLES; i++)
        check_shared_table(w, &w->tables[i]);
    for (size_t i = 0; i < SHARED_TENSORS; i++)
        check_shared_tensor(&w->tensors[i]);
}

/* Lifetime */

static void cast_actors(world *w) {
    for (size_t i = 0; i < w->scene.actors; i++) {
        actor *a = &w->actors[i];
        a->world = w;
        a->number = i;
        a->random.state = scramble(w->scene.seed * MOST_ACTORS + i);
        a->doing = "populate";
        if (w->scene.where.device)
            OK(open_channel(&a->channel, (w->scene.tensor_bytes / MIB + 1) * 128 * KIB));
    }
}

world *open_world(scene wanted) {
    /* cmocka can leave a test only from the thread that runs it. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    world *w = NEW(world, 1);
    w->scene = wanted;
    w->scratch = make_folder();
    w->scene.where.folder = w->scratch.path;
    w->context = open_context_with(w->scene.where);
    w->roomy = open_context_with((setup){.host = ROOMY, .threads = 1});
    pthread_mutex_init(&w->device_calls, NULL);
    pthread_mutex_init(&w->checkpoint, NULL);
    pthread_rwlock_init(&w->unsettled, NULL);
    cast_actors(w);
    for (size_t i = 0; i < SHARED_TABLES; i++)
        open_shared_table(w, i);
    for (size_t i = 0; i < SHARED_TENSORS; i++)
        open_shared_tensor(w, i);
    open_pupils(w);
    pthread_mutex_init(&w->troupe.turn, NULL);
    open_troupe(w);
    for (size_t i = 0; i < SHARED_TABLES; i++)
        populate(w->actors, &w->tables[i]);
    age_log(w->actors, w->tables);
    w->refusals = 0;
    return w;
}

void close_world(world *w) {
    close_troupe(w);
    close_pupils(w);
    for (size_t i = 0; i < SHARED_TABLES; i++)
        close_shared_table(&w->tables[i]);
    for (size_t i = 0; i < SHARED_TENSORS; i++)
        sw_tensor_close(w->tensors[i].tensor);
    for (size_t i = 0; w->scene.where.device && i < w->scene.actors; i++)
        OK(close_channel(&w->actors[i].channel));
    sw_context_stats left = context_stats(w->context);
    assert_int_equal(left.tensor_bytes, 0);
    assert_int_equal(left.disk_bytes, 0);
    close_context(w->context);
    close_context(w->roomy);
    remove_folder_and_files(&w->scratch);
    free(w);
}
