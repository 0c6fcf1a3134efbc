/* A folder of sound data files, for manifests to refer to. OUTSIDE has the same files. */
#ifndef TESTS_RELIABILITY_FUZZ_SAVED_STORY_H
#define TESTS_RELIABILITY_FUZZ_SAVED_STORY_H

#include "reliability/fuzz/support/sealing.h"

/* Makes the folder, and returns a list of small manifests for it: one for each table, and some for
 * arrays and tensors. */
json_t *save_story(void);

/* Brings the folder back to how it was made. */
void renew_folder(void);

void expect_nothing_left_the_folder(void);

#endif
