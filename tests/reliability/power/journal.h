/* A record of every change to the files and folders under one root, taken between the program and
 * the C library by the linker's --wrap. Syncs are recorded and not made.
 *
 * A write is recorded when it has ended, and a sync when it begins. Writes on other threads than
 * the journal's are held up, so a sync that does not wait for them comes first. */
#ifndef TESTS_RELIABILITY_JOURNAL_H
#define TESTS_RELIABILITY_JOURNAL_H

#include "checkpoint/support/files.h"

enum {
    ROOT = 0,
    NO_NODE = -1,
    MOST_NODES = 128,
    MOST_EVENTS = 2048,
    NAME_BYTES = 64,
};

typedef enum event_kind {
    /* Sets or removes a name in a folder. A rename is two of them, which may part ways. */
    ENTRY,
    WRITE,
    RESIZE,
    SYNC,
    /* What it should have saved of a file is lost for good, as on Linux. */
    FAILED_SYNC,
} event_kind;

typedef struct event {
    event_kind kind;
    int node; /* The file or folder that it changes. */
    char name[NAME_BYTES];
    int target;    /* Of that name, or NO_NODE. */
    size_t offset; /* Of a write; or the new length. */
    contents data;
} event;

typedef struct journal {
    size_t count;
    event events[MOST_EVENTS];
    int nodes;
    bool is_folder[MOST_NODES];
} journal;

/* Makes the folder `root`, which counts as durable. The journal lasts until the next start. */
const journal *start_journal(const char *root);
void stop_journal(void);

typedef enum mishap {
    SYNC_FAILS,
    SYNC_IS_INTERRUPTED,
    KILLED_AT_SYNC,       /* That sync and all later changes fail, and leave no trace. */
    RENAME_SEEMS_TO_FAIL, /* And is done, as on a network file system. */
} mishap;

/* For the sync, or the rename, that follows `delay` more. */
void plan_mishap(mishap kind, int delay);
/* Tells whether it has come about. */
bool end_mishap(void);

#endif
