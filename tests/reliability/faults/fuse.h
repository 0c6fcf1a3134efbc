/* Decides which of the library's calls to the system and the device fail. Any thread may ask. */
#ifndef TESTS_FAULTS_FUSE_H
#define TESTS_FAULTS_FUSE_H

#include "table/support/basics.h"

/* What a call does. One call may do several of these. */
enum {
    TAKES_MEMORY = 1 << 0,
    TAKES_JSON_MEMORY = 1 << 1,
    STARTS_THREAD = 1 << 2,
    OPENS = 1 << 3,
    LOOKS = 1 << 4, /* At a file's facts, flags or locks, or a folder's entries. */
    READS = 1 << 5,
    WRITES = 1 << 6,
    RESIZES = 1 << 7,
    SYNCS = 1 << 8,
    CHANGES_NAMES = 1 << 9,
    TAKES_SPACE = 1 << 10,
    IS_INTERRUPTIBLE = 1 << 11,
    TAKES_DEVICE_MEMORY = 1 << 12,
    USES_DEVICE = 1 << 13,
};

/* In place of an errno. */
enum {
    SHORT_TRANSFER = -1,
    DEVICE_FAULT = -2,
};

typedef enum persistence {
    ONCE,
    FROM_THEN_ON,
    NOW_AND_THEN, /* About every second call from then on. */
} persistence;

typedef struct fuse_plan {
    unsigned calls;
    int error;
    size_t first; /* So many such calls pass before one fails. */
    persistence persistence;
} fuse_plan;

/* Both setting and pulling it wait for no call in progress. */
void set_fuse(fuse_plan plan);
void pull_fuse(void);
/* While it is bridged, nothing is counted and nothing fails. */
void bridge_fuse(bool bridged);

/* The error that a call which does these things is to fail with, or 0. */
int fuse_blows(unsigned call);

/* Since it was set: how many calls did any of these things, and how many have failed. */
size_t calls_counted(unsigned calls);
size_t calls_failed(void);

#endif
