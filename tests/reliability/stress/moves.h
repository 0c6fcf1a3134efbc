/* What an actor may do next. Each move checks all that it gets. */
#ifndef TESTS_STRESS_MOVES_H
#define TESTS_STRESS_MOVES_H

#include "world.h"

typedef void move(actor *a);

static inline uint64_t draw(actor *a, uint64_t limit) {
    return random_below(&a->random, limit);
}

/* From 1 to `most`, with small numbers as likely as large ones. */
static inline size_t draw_size(actor *a, size_t most) {
    return 1 + draw(a, 1 + ((most - 1) >> draw(a, 7)));
}

/* outcomes.c */

/* Repeats a call while the disk is full, and leaves its status with the actor. */
#define TRY(a, call) while (met_full_disk(a, call))
/* The same, for a call that no budget may refuse. */
#define MUST(a, call)                                                    \
    do {                                                                 \
        TRY(a, call);                                                    \
        check_status((a)->status, SW_OK, "", #call, __FILE__, __LINE__); \
    } while (0)
/* Whether a budget refused the latest TRY. Any other failure is the test's. */
#define REFUSED(a) was_refused(a, __FILE__, __LINE__)

bool met_full_disk(actor *a, sw_status status);
bool was_refused(actor *a, const char *file, int line);
move fill_the_disk;
void free_the_disk(void);

/* tables.c */
void open_shared_table(world *w, size_t number);
void check_shared_table(world *w, shared_table *s);
void close_shared_table(shared_table *s);
shared_table *draw_table(actor *a);
/* The confirmed state of each key, which the caller frees. */
int *note_states(const shared_table *s);
/* Fails unless the row is whole, or zeros. */
int version_in(const shared_table *s, size_t number, const float *row);
void expect_possible(const shared_table *s, size_t number, int earliest, int version);
/* Every row of `copy` is one that the shared table has had since `earliest` was noted. */
void expect_copy(shared_table *s, const int *earliest, sw_table *copy);

/* reads.c */
move read_rows, pool_rows, find_rows, prefetch_rows;

/* writes.c */
/* Before the first round: puts as many of the table's rows as the budgets hold. */
void populate(actor *a, shared_table *s);
/* Likewise: rewrites scattered rows, until the log is about as long as it may be. */
void age_log(actor *a, shared_table *s);
move put_rows, admit_rows, bump_rows, bump_by_sums, import_rows, erase_rows, clear_rows;

/* exports.c */
move export_rows, forget_exports;

/* stripes.c */
void open_shared_tensor(world *w, size_t number);
void check_shared_tensor(shared_tensor *s);
void note_stripes(shared_tensor *s, int *earliest);
void expect_stripes(shared_tensor *s, const int *earliest, const char *bytes);
move read_stripe, write_stripe, view_stripe, change_stripe, use_stripe_on_device, move_tensor;

/* saves.c */
move save_and_check;

/* guests.c */
void open_pupils(world *w);
void close_pupils(world *w);
void dismiss_guests(actor *a);
move host_a_table, host_a_tensor, play_the_script, step_adamw;

/* errands.c */
move ask_a_table, ask_the_context, digest_rows, hold_bytes, end_step, swap_a_file;

#endif
