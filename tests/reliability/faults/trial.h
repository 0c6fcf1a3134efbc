/* One run of a workload with one fault, and what must hold after it. */
#ifndef TESTS_FAULTS_TRIAL_H
#define TESTS_FAULTS_TRIAL_H

#include "fuse.h"
#include "workload.h"

typedef struct trouble {
    const char *name;
    unsigned calls;
    int error;
    sw_status status;  /* That a call reports it by. With SW_OK, no caller may notice it. */
    const char *cause; /* What the message says, if not the errno's text. */
} trouble;

typedef struct trial {
    const workload *work;
    const trouble *trouble;
    const char *base; /* The trial works in a new folder there. */
    setup where;
    size_t first; /* SIZE_MAX for a run in which nothing fails. */
    persistence persistence;
    bool gives_up; /* At the first error, all is closed while the trouble lasts. */
} trial;

/* Returns whether a call reported an error. */
bool run_trial(const trial *t);

/* After a failed check: tells which trial it was, and clears that away. */
void end_unfinished_trial(void);

#endif
