/* What a failing disk, or a careless copy, does to a file. */
#ifndef TESTS_RELIABILITY_HARM_H
#define TESTS_RELIABILITY_HARM_H

#include "checkpoint/support/files.h"

typedef enum harm {
    FLIP_BIT,
    ZERO_BLOCK,
    GARBLE_BLOCK,
    PUNCH_HOLE,
    SWAP_BLOCKS,
    LOSE_WRITE,      /* A block has the bytes that `other` has in its place. */
    MISDIRECT_WRITE, /* A block has bytes from anywhere in `other`. */
    TRUNCATE,
    EXTEND,
    HARMS
} harm;

const char *harm_name(harm kind);

/* Harms the file in one or two random places, and gives the most bytes that have lost their value.
 * `block` is the size of the places. */
size_t do_harm(int file, harm kind, size_t block, contents other, rng *random);

contents read_descriptor(int file);
void overwrite(int file, size_t offset, const void *bytes, size_t size);

#endif
