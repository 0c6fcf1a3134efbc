/* One context whose tables and tensors several threads, the actors, use at once.
 *
 * Each actor owns a class of each shared table's keys and some stripes of each shared tensor. It
 * alone changes those, and reads everybody's. A failed check aborts the process, from any thread.
 */
#ifndef TESTS_STRESS_WORLD_H
#define TESTS_STRESS_WORLD_H

#include <pthread.h>

#include "history.h"
#include "table/model/model.h"
#include "table/support/channels.h"
#include "table/support/process.h"

enum {
    MOST_ACTORS = 6,
    SHARED_TABLES = 3,
    SHARED_TENSORS = 2,
    STRIPES = 12,
    TRAINEES = 2,
};

typedef struct scene {
    setup where;
    uint64_t seed;
    size_t actors;
    uint64_t table_bytes; /* Of all shared tables, if every key has a row. */
    uint64_t tensor_bytes;
    bool disk_fills; /* Now and then, under the swap files. */
} scene;

typedef struct shared_table {
    known t;
    const char *name;
    size_t keys;
    history *histories;
    pthread_rwlock_t writing; /* Shared by the owners; a clearing has it alone. */
    _Atomic uint64_t ticks;

    pthread_mutex_t exporting; /* Guards the rest. */
    int *replica;              /* The versions that finished exports have told of. */
    bool needs_full_export;
} shared_table;

typedef struct stripe {
    history history;
    pthread_rwlock_t use;
} stripe;

typedef struct shared_tensor {
    sw_tensor *tensor;
    const char *name;
    size_t stripe_bytes; /* No multiple of a page, so neighbours share chunks. */
    stripe stripes[STRIPES];
} shared_tensor;

/* A parameter of AdamW's, and its like in the roomy context. */
typedef struct pupil {
    pthread_mutex_t turn;
    sw_adamw_parameter crowded;
    sw_adamw_parameter roomy;
} pupil;

/* Tables with every optimizer and filter, which follow a script under the exact model. */
typedef struct troupe {
    pthread_mutex_t turn;
    uint64_t script;
    size_t played;
    sw_table *tables[SLOTS];
    const shape *shapes[SLOTS];
    model *models[SLOTS];
} troupe;

typedef struct world world;

typedef struct actor {
    world *world;
    size_t number;
    rng random;
    pthread_t thread;
    _Atomic uint64_t moves;
    const char *_Atomic doing; /* NULL once its round is over. */
    sw_status status;          /* Of its latest TRY. */
    size_t full_disks;         /* That its calls have met. */
    channel channel;

    /* What it opens and closes for itself. */
    known guest_table;
    size_t guest_rows;
    sw_tensor *guest_tensor;
    uint64_t guest_pattern;
} actor;

struct world {
    scene scene;
    folder scratch;
    sw_context *context;
    sw_context *roomy;
    shared_table tables[SHARED_TABLES];
    shared_tensor tensors[SHARED_TENSORS];
    pupil pupils[TRAINEES];
    troupe troupe;
    actor actors[MOST_ACTORS];
    uint64_t moves_due; /* From each actor, by the end of this round. */

    pthread_mutex_t device_calls; /* DEVICE_CALLS is for one thread at a time. */
    pthread_mutex_t checkpoint;   /* From a save to the end of its check. */
    /* Shared while a stripe is neither its old bytes nor its new ones; a save has it alone. */
    pthread_rwlock_t unsettled;

    _Atomic uint64_t refusals;
    _Atomic uint64_t full_disks;
    _Atomic uint64_t saves;
    _Atomic uint64_t exports;
};

world *open_world(scene wanted);
/* Each actor makes so many moves. One that hangs aborts the process. */
void play_round(world *w, uint64_t moves);
/* Between rounds: closes the guests, and compares all else with the model exactly. */
void check_world(world *w);
/* Between rounds: the troupe leaves, and a new one comes with another script. */
void close_troupe(world *w);
void open_troupe(world *w);
/* Also checks that the context is left with no disk. */
void close_world(world *w);
uint64_t moves_made(const world *w);

#endif
