/* A folder beside the checkpoint, which no call that is given the checkpoint may touch. */
#ifndef TESTS_RELIABILITY_FUZZ_OUTSIDE_H
#define TESTS_RELIABILITY_FUZZ_OUTSIDE_H

#define OUTSIDE "outside"

/* Has the kernel note what happens to the files in OUTSIDE. The caller closes the descriptor. */
int watch_outside(void);

/* Each looks at what has happened since the last look. */
void expect_outside_untouched(int watch);
void expect_outside_only_read(int watch);

#endif
