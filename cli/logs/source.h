/* The bytes of a file, a pipe or standard input, unpacked if they are gzip. */
#ifndef CLI_LOGS_SOURCE_H
#define CLI_LOGS_SOURCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <zlib.h>

#include "common/problem.h"

typedef struct source {
    const char *name; /* For messages. */
    gzFile file;
    char *text; /* The latest piece: `length` bytes and a zero. */
    size_t length;
    bool ended;      /* Whether that piece is the last. */
    uint64_t offset; /* Bytes of the file read so far, before unpacking. 0 for a pipe. */

    char *buffer;
    struct unpacker *ahead; /* NULL, or the thread that has taken over `file`. */
} source;

typedef struct source_facts {
    bool can_reopen;
    uint64_t bytes; /* 0 if unknown. */
} source_facts;

bool is_standard_input(const char *path);
const char *source_name(const char *path);

/* Looks at a path without opening it, which would disturb a pipe. */
bool source_examine(const char *path, source_facts *facts, problem *why);

/* Reads a first piece of `first_bytes`, less any byte-order mark. The caller closes the source,
 * after a failure too. */
bool source_open(source *input, const char *path, size_t first_bytes, problem *why);

/* Replaces the piece with the next, which begins on line `line`. From the first call on, gzip is
 * unpacked on a thread of its own. */
bool source_advance(source *input, uint64_t line, problem *why);

void source_close(source *input);

#endif
