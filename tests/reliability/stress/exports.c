/* Moves that export a shared table while the others change it. */
#include "moves.h"

enum {
    LARGEST_SLICE = 400
};

/* Notes each key's version, and tells whether the export has more. */
static bool take_slice(actor *a, shared_table *s, sw_export *opened, int *versions, bool *given) {
    int64_t keys[LARGEST_SLICE];
    int32_t statuses[LARGEST_SLICE];
    size_t capacity = LARGEST_SLICE / (1 + draw(a, 4));
    float *rows = new_rows(capacity, s->t.dim);
    uint64_t remaining;
    size_t count;
    OK(sw_export_get_remaining(opened, &remaining));
    OK(sw_export_next(opened, capacity, keys, rows, statuses, &count));
    AT_MOST(count, remaining);
    for (size_t i = 0; i < count; i++) {
        size_t number = number_of(keys[i]);
        assert_true(number < s->keys && !given[number]);
        given[number] = true;
        versions[number] = version_in(s, number, rows + i * s->t.dim);
        assert_true(statuses[i] != SW_ROW_ERASED || versions[number] == NO_VERSION);
    }
    free(rows);
    return count > 0;
}

/* A key that an increment leaves out must be right in the replica already. */
static void export(actor *a, shared_table *s, unsigned flags) {
    int *versions = NEW(int, s->keys);
    bool *given = NEW(bool, s->keys);
    for (size_t number = 0; number < s->keys; number++)
        versions[number] = flags & SW_EXPORT_INCREMENTAL ? s->replica[number] : NO_VERSION;
    int *earliest = note_states(s);
    sw_export *opened;
    OK(sw_export_open(s->t.table, flags, &opened));
    bool abandons = draw(a, 4) == 0;
    while (take_slice(a, s, opened, versions, given) && !abandons)
        continue;
    fence();
    for (size_t number = 0; number < s->keys; number++)
        if (given[number] || !abandons)
            expect_possible(s, number, earliest[number], versions[number]);
    if (!abandons && !(flags & SW_EXPORT_NO_RESET)) {
        OK(sw_export_finish(opened));
        memcpy(s->replica, versions, s->keys * sizeof *versions);
        s->needs_full_export = false;
        TALLY(a->world->exports, 1);
    }
    sw_export_close(opened);
    free(earliest);
    free(given);
    free(versions);
}

void export_rows(actor *a) {
    shared_table *s = draw_table(a);
    if (pthread_mutex_trylock(&s->exporting) != 0)
        return;
    bool incremental = !s->needs_full_export && draw(a, 5) != 0;
    export(a, s, (incremental ? SW_EXPORT_INCREMENTAL : 0) | (draw(a, 6) ? 0 : SW_EXPORT_NO_RESET));
    pthread_mutex_unlock(&s->exporting);
}

void forget_exports(actor *a) {
    shared_table *s = draw_table(a);
    if (pthread_mutex_trylock(&s->exporting) != 0)
        return;
    OK(sw_table_forget_exports(s->t.table));
    s->needs_full_export = true;
    pthread_mutex_unlock(&s->exporting);
}
