/* What threads may see of a row, or of a stripe of a tensor, while its one owner changes it.
 *
 * Its states are numbered, and a row holds its state's number as its version. The owner announces a
 * state before the call and confirms it afterwards. So a reader must see one between the last that
 * was confirmed before its own call and the last that was announced by its end. State 0 is erased.
 *
 * The accesses are relaxed, and ordered by fences, which ThreadSanitizer ignores: the model must
 * not hide a race in the library. */
#ifndef TESTS_STRESS_HISTORY_H
#define TESTS_STRESS_HISTORY_H

#include <stdatomic.h>

#include "table/support/known.h"

typedef struct history {
    atomic_int confirmed;
    atomic_int announced;
    atomic_int erased; /* The latest state without a row. */
} history;

#define PEEK(number) atomic_load_explicit(&(number), memory_order_relaxed)
#define POKE(number, value) atomic_store_explicit(&(number), value, memory_order_relaxed)
#define TALLY(number, more) atomic_fetch_add_explicit(&(number), more, memory_order_relaxed)

/* Stands between the model and a call, on either side. */
static inline void fence(void) {
#ifdef __SANITIZE_THREAD__
    atomic_signal_fence(memory_order_seq_cst); /* GCC refuses the other there. */
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

static inline void announce_write(history *h) {
    POKE(h->announced, PEEK(h->announced) + 1);
}

static inline void announce_erasure(history *h) {
    announce_write(h);
    POKE(h->erased, PEEK(h->announced));
}

static inline void confirm(history *h) {
    POKE(h->confirmed, PEEK(h->announced));
}

/* For the owner, between its calls. */
static inline int version_now(history *h) {
    return PEEK(h->erased) == PEEK(h->confirmed) ? NO_VERSION : PEEK(h->confirmed);
}

static inline bool is_possible(history *h, int earliest, int version) {
    if (version == NO_VERSION)
        return PEEK(h->erased) >= earliest;
    return version >= earliest && version <= PEEK(h->announced);
}

#endif
