/* Filling a table with what was saved: rows as they are stored, counts and ages.
 *
 * The caller holds the table's turn throughout, and not the context's lock. */
#ifndef SW_TABLE_WRITE_RESTORE_H
#define SW_TABLE_WRITE_RESTORE_H

#include "table/budget/capacity.h"

/* What decides a table's results, beside its keys and the settings that it keeps. */
typedef struct sw_history {
    uint64_t clock;
    uint64_t updates;
    uint64_t seed;
    sw_optimizer optimizer; /* Of the table's kind. */
    bool loaded;            /* Whether an incremental export must wait for a full one. */
} sw_history;

sw_history sw_restore_get_history(const sw_table *table);

/* Refuses if the table has an open export, or if once cleared it could not hold that much. */
sw_status sw_restore_check(sw_table *table, sw_growth size);

/* Clears the table, forgets its exports and saves, and gives it `history`. */
void sw_restore_reset(sw_table *table, const sw_history *history);

/* Grows the index once, ahead of the keys. */
sw_status sw_restore_reserve(sw_table *table, sw_growth size);

/* Writes the next key's row, which may be unaligned. Runs under the context's lock, and may wait
 * for a file. */
typedef sw_status (*sw_row_filler)(void *user, size_t number, char *row);

/* Each replaces whatever the table has for at most SW_CHUNK keys. A count of 0 erases its key.
 * After a failure the table must be reset. */
sw_status sw_restore_rows(sw_table *table, const int64_t *keys, const uint32_t *ages, size_t count,
                          sw_row_filler fill, void *user);
sw_status sw_restore_counts(sw_table *table, const int64_t *keys, const uint32_t *ages,
                            size_t count, const uint32_t *counts);

#endif
