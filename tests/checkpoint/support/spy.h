/* Stands between the library and its calls on files and folders, by the linker's --wrap: records
 * them, or fails them. Syncs are recorded and not made. Any thread may
 * call it, but a test that reads `calls` needs a context with blocking I/O and no tensors. */
#ifndef TESTS_CHECKPOINT_SPY_H
#define TESTS_CHECKPOINT_SPY_H

#include <sys/types.h>

#include "files.h"
#include "table/support/fault.h"

typedef enum call_kind {
    CALL_CREATE,
    CALL_WRITE, /* Or any other change to a file. */
    CALL_SYNC,
    CALL_SYNC_FOLDER,
    CALL_RENAME,
    CALL_REMOVE,
    CALL_OTHER,
} call_kind;

/* A call that was let through. */
typedef struct call {
    call_kind kind;
    ino_t file; /* Or folder. */
} call;

enum {
    MOST_CALLS = 4096,
};

typedef struct spy_state {
    fault failing; /* With ENOMEM it strikes requests for memory, and no others. */
    bool direct;   /* Else named files go through the page cache, which is much quicker. */
    atomic_size_t failed;
    size_t count;
    call calls[MOST_CALLS]; /* The first ones since `count` was zeroed. */
} spy_state;

extern spy_state spy;

/* 0 if there is no such file. */
ino_t inode_of(const char *path);

#endif
