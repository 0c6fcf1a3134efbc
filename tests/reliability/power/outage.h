/* What a disk may hold if the power fails at some point of a journal.
 *
 * A change to a file is safe once that file has been synced, and a change to a folder's names once
 * that folder has. Nothing else is assumed: no order among the rest, and no link between a file's
 * sync and its name, or between a folder's sync and its own. */
#ifndef TESTS_RELIABILITY_OUTAGE_H
#define TESTS_RELIABILITY_OUTAGE_H

#include "journal.h"

/* What becomes of the changes to files that are not safe. */
typedef enum fate {
    KEPT,
    DROPPED,
    SHUFFLED, /* Each is kept or dropped. */
    TORN,     /* Each sector is old, new, zeros or garbage, and the length may be any. */
    FATES
} fate;

#define ALL_ENTRIES UINT64_MAX

typedef struct outage {
    size_t point;     /* The number of events before it. */
    uint64_t entries; /* A bit for each change of a name that is not safe: whether it is kept. */
    fate data;
    uint64_t seed;
} outage;

/* Less than 64. */
unsigned count_unsafe_entries(const journal *j, size_t point);

/* Makes the folder `root`, as the outage leaves the journal's. */
void leave_after(const journal *j, outage cut, const char *root);

#endif
