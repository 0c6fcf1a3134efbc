/* The contract of statuses, exports and the dirty flag, on top of the model of a table.
 *
 * It keeps no marks: a key has changed since some moment if the model's count of its changes
 * differs from a copy taken then. */
#ifndef TESTS_TABLE_TRACKER_H
#define TESTS_TABLE_TRACKER_H

#include "model.h"

typedef struct tracker tracker;

/* `m` is the model of an empty table, and outlives the tracker. */
tracker *tracker_create(const shape *of, const model *m);
void tracker_close(tracker *t);

/* Each follows a call that has just succeeded, and fails the test where the contract is broken. */
void tracker_open(tracker *t, bool incremental);
/* `rows` and `statuses` may be NULL. */
void tracker_check_slice(tracker *t, size_t capacity, size_t count, const int64_t *keys,
                         const float *rows, const int32_t *statuses);
void tracker_finish(tracker *t);
void tracker_abandon(tracker *t);
void tracker_save(tracker *t);

/* Checks the dirty flag, the number of erased keys, and what remains of `opened` if that is set. */
void tracker_check_counts(const tracker *t, sw_table *table, sw_export *opened);

/* Keys that the open export has yet to give. */
size_t tracker_owed(const tracker *t);
bool tracker_has_finished_one(const tracker *t);

#endif
