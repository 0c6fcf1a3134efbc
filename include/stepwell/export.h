/* Shipping a table's rows, or only its changes, to another table or program.
 *
 * Statuses tell what has happened to a key since the last finished export. Until an export has been
 * finished or has given out a key, every row is modified and no erasure is remembered, since nobody
 * has the key. From then on, an erased or expired key keeps its place in the index until the next
 * export finishes. Saves track changes apart from exports: neither makes the other miss one.
 *
 * Opening, finishing and closing an export wait for a save of the table, as writes do. */
#ifndef STEPWELL_EXPORT_H
#define STEPWELL_EXPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/status.h>
#include <stepwell/table.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Passed as int32_t. */
typedef enum sw_row_status {
    SW_ROW_UNCHANGED = 0,
    SW_ROW_MODIFIED = 1, /* Or new. */
    SW_ROW_ERASED = 2,   /* Or expired. */
} sw_row_status;

/* How to export; they combine. */
enum {
    SW_EXPORT_INCREMENTAL = 1, /* The modified and erased keys, in place of every row. */
    SW_EXPORT_NO_RESET = 2,    /* It cannot be finished, and leaves no trace in the table. */
};

typedef struct sw_export sw_export;

/* Starts an export, which the caller closes. It gives each key once, in any order, works with both
 * budgets spent, and changes or moves no row.
 *
 * It holds no lock between calls. A change made meanwhile is in the next increment, and may show in
 * this export too. SW_ERROR_STATE: the table has an open export already; or an increment is asked
 * of a loaded table that has not finished a full export since. */
SW_API sw_status sw_export_open(sw_table *table, unsigned flags, sw_export **opened);

/* How many keys are still to come. Fewer come if rows of a full export are erased meanwhile. */
SW_API sw_status sw_export_get_remaining(sw_export *opened, uint64_t *keys);

/* Gives the next `capacity` keys, or all that are left, each with its status and a row (zeros if it
 * is erased). `*count` is 0 only at the end. `capacity` is at least 1. `rows` and `statuses` may be
 * NULL. With `rows`, it blocks while they are read from disk. A slice may end early at a row that
 * cannot be read; a later call then fails, and can be repeated once the cause is gone. */
SW_API sw_status sw_export_next(sw_export *opened, size_t capacity, int64_t *keys, float *rows,
                                int32_t *statuses, size_t *count);

/* Resets the statuses, so that the next increment starts from this export. Call it once the keys
 * are safely delivered. SW_ERROR_STATE if keys are still to come. */
SW_API sw_status sw_export_finish(sw_export *opened);

/* Frees the handle. An export that was not finished resets nothing. It may be
 * closed before or after its table, which lasts until both are. NULL is ignored. */
SW_API void sw_export_close(sw_export *opened);

/* For a table that is no longer exported: drops the erased keys that were kept for the next export,
 * and keeps no more. As after a load, the next export must be a full one, if there has been any.
 * SW_ERROR_STATE if one is open. */
SW_API sw_status sw_table_forget_exports(sw_table *table);

/* Whether a row has been made, written or erased since the last finished export. */
SW_API sw_status sw_table_is_dirty(sw_table *table, bool *dirty);

/* Stores rows, as sw_table_put does, and erases the keys whose status is SW_ROW_ERASED. With NULL
 * `statuses` all are stored. `replace` clears the table first. The clock stays. Lookups see all of
 * an import or none of it.
 *
 * `row_count` is `count`, and of a repeated key's entries the last wins. Or, as in MindSpore's
 * exports, erased keys have no row: `row_count` is then the number of the others, and a key that is
 * listed both ways is stored.
 *
 * After failed I/O, some of the keys have been applied; the same call can be repeated. */
SW_API sw_status sw_table_import(sw_table *table, const int64_t *keys, size_t count,
                                 const float *rows, size_t row_count, const int32_t *statuses,
                                 bool replace);

#ifdef __cplusplus
}
#endif

#endif
