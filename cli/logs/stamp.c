#include "logs/stamp.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <stepwell/table.h>

#include "common/allocate.h"
#include "common/arithmetic.h"
#include "logs/source.h"

enum {
    STRETCHES = 64,
    STRETCH_BYTES = 64 * 1024,
};

/* The last stretch ends with the file. Those of a small file follow each other. */
static uint64_t start_of_stretch(uint64_t index, uint64_t file_bytes) {
    if (file_bytes <= STRETCHES * STRETCH_BYTES)
        return index * STRETCH_BYTES;
    return (file_bytes - STRETCH_BYTES) * index / (STRETCHES - 1);
}

bool stamp_take(const char *path, file_stamp *stamp, problem *why) {
    *stamp = (file_stamp){0};
    source_facts facts;
    if (!source_examine(path, &facts, why))
        return false;
    if (!facts.can_reopen)
        return true;
    stamp->bytes = facts.bytes;
    char *stretch = allocate(STRETCH_BYTES, 1);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = file < 0 ? -1 : 1;
    for (uint64_t i = 0; i < STRETCHES && got > 0; i++) {
        got = pread(file, stretch, STRETCH_BYTES, (off_t)start_of_stretch(i, facts.bytes));
        if (got > 0)
            stamp->hash = scramble(stamp->hash) + (uint64_t)sw_hash_key(stretch, (size_t)got);
    }
    bool taken = got >= 0 || failure_at(why, path, 0, "cannot read it: %s; %s", strerror(errno),
                                        remedy_for(errno, "check the path and its permissions"));
    if (file >= 0)
        close(file);
    free(stretch);
    return taken;
}
