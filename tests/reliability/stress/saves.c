/* The move that saves everything that is shared while the others change it, and loads it again. */
#include <stdio.h>

#include "checkpoint/support/saving.h"
#include "moves.h"

typedef struct attempt {
    actor *actor;
    char path[64];
    bool cancels;
    int *rows[SHARED_TABLES]; /* The earliest states that it may hold. */
    int stripes[SHARED_TENSORS][STRIPES];
} attempt;

static bool look_up_meanwhile(void *user, uint64_t done, uint64_t total) {
    attempt *s = user;
    AT_MOST(done, total);
    read_rows(s->actor);
    return !s->cancels;
}

/* The tensors come last, so the last report is made from within one. */
static sw_saver *list_everything(attempt *s) {
    world *w = s->actor->world;
    sw_saver *saver = open_saver(w->context);
    for (size_t i = 0; i < SHARED_TABLES; i++) {
        s->rows[i] = note_states(&w->tables[i]);
        OK(sw_saver_add_table(saver, w->tables[i].name, w->tables[i].t.table));
    }
    for (size_t i = 0; i < SHARED_TENSORS; i++) {
        note_stripes(&w->tensors[i], s->stripes[i]);
        OK(sw_saver_add_tensor(saver, w->tensors[i].name, w->tensors[i].tensor));
    }
    OK(sw_saver_set_metadata(saver, s->path));
    return saver;
}

static sw_status write_everything(attempt *s, bool to_folder) {
    actor *a = s->actor;
    world *w = a->world;
    const sw_save_options *options = SAVING(.incremental = to_folder && draw(a, 4) != 0,
                                            .progress = look_up_meanwhile, .user = s);
    const char *part = NULL;
    pthread_rwlock_wrlock(&w->unsettled);
    sw_saver *saver = list_everything(s);
    sw_status status = to_folder && draw(a, 4) == 0
                           ? sw_saver_write_part(saver, s->path, options, &part)
                           : sw_saver_write(saver, s->path, options);
    pthread_rwlock_unlock(&w->unsettled);
    if (status == SW_OK && part)
        OK(sw_checkpoint_commit(w->context, s->path, &part, 1));
    sw_saver_close(saver);
    return status;
}

/* Into the crowded context if that has room. */
static void check_table(attempt *s, sw_checkpoint *crowded, sw_checkpoint *roomy, size_t number) {
    actor *a = s->actor;
    shared_table *shared = &a->world->tables[number];
    sw_table *copy = NULL;
    if (draw(a, 3) == 0) {
        TRY(a, sw_checkpoint_load_table(crowded, shared->name, NULL, &copy));
        if (!REFUSED(a) && draw(a, 2)) {
            TRY(a, sw_checkpoint_restore_table(crowded, shared->name, NULL, copy));
            if (REFUSED(a)) {
                sw_table_close(copy);
                copy = NULL;
            }
        }
    }
    if (!copy)
        copy = load_named(roomy, shared->name, NULL);
    expect_copy(shared, s->rows[number], copy);
    sw_table_close(copy);
}

static void check_tensor(attempt *s, sw_checkpoint *crowded, size_t number) {
    actor *a = s->actor;
    shared_tensor *shared = &a->world->tensors[number];
    size_t size = object_named(crowded, shared->name).bytes;
    char *bytes = allocate(size);
    sw_tensor *copy = NULL;
    if (draw(a, 2)) {
        TRY(a, sw_checkpoint_load_tensor(crowded, shared->name, NULL, &copy));
        if (!REFUSED(a) && draw(a, 2))
            MUST(a, sw_checkpoint_restore_tensor(crowded, shared->name, NULL, copy));
    }
    OK(copy ? sw_tensor_read(copy, 0, size, bytes)
            : sw_checkpoint_read_array(crowded, shared->name, NULL, bytes, size));
    sw_tensor_close(copy);
    expect_stripes(shared, s->stripes[number], bytes);
    free(bytes);
}

static void check_everything(attempt *s, const char *path) {
    world *w = s->actor->world;
    sw_checkpoint *crowded = open_checkpoint(w->context, path);
    sw_checkpoint *roomy = open_checkpoint(w->roomy, path);
    assert_string_equal(info_of(crowded).metadata, s->path);
    for (size_t i = 0; i < SHARED_TABLES; i++)
        check_table(s, crowded, roomy, i);
    for (size_t i = 0; i < SHARED_TENSORS; i++)
        check_tensor(s, crowded, i);
    sw_checkpoint_close(roomy);
    sw_checkpoint_close(crowded);
    TALLY(w->saves, 1);
}

static void keep_up_and_check(attempt *s, bool is_folder) {
    actor *a = s->actor;
    sw_context *context = a->world->context;
    char converted[64];
    (void)snprintf(converted, sizeof converted, "%s/converted", a->world->scratch.path);
    uint64_t chore = draw(a, 8);
    a->status = SW_OK;
    if (chore == 0)
        OK(verify(context, s->path));
    if (chore == 3) {
        sw_checkpoint *checkpoint = open_checkpoint(context, s->path);
        OK(sw_checkpoint_verify_object(checkpoint, a->world->tensors[0].name, NULL));
        sw_checkpoint_close(checkpoint);
    }
    if (chore == 1 && is_folder)
        TRY(a, sw_checkpoint_compact(context, s->path, NULL));
    if (chore == 2)
        TRY(a, sw_checkpoint_convert(context, s->path, converted, NULL));
    check_everything(s, !REFUSED(a) && chore == 2 ? converted : s->path);
    if (exists(converted))
        remove_tree(converted);
}

void save_and_check(actor *a) {
    world *w = a->world;
    if (pthread_mutex_trylock(&w->checkpoint) != 0)
        return;
    bool to_folder = draw(a, 6) != 0;
    attempt s = {a, .cancels = draw(a, 8) == 0};
    (void)snprintf(s.path, sizeof s.path, "%s/%s", w->scratch.path,
                   to_folder ? FOLDER : SINGLE_FILE);
    sw_status status = write_everything(&s, to_folder);
    if (!s.cancels || status != SW_ERROR_CANCELLED) {
        OK(status);
        keep_up_and_check(&s, to_folder);
    }
    if (!to_folder)
        (void)remove(s.path);
    for (size_t i = 0; i < SHARED_TABLES; i++)
        free(s.rows[i]);
    pthread_mutex_unlock(&w->checkpoint);
}
