/* Work for a sweep: steps that keep a model of what the library promises after any failure. */
#ifndef TESTS_FAULTS_WORKLOAD_H
#define TESTS_FAULTS_WORKLOAD_H

#include "base/error.h"
#include "table/support/basics.h"

/* It stops at the first call that fails, and is then run again. */
typedef struct step {
    const char *name;
    sw_status (*run)(void);
} step;

#define STEP(function) \
    { #function, function }

typedef struct workload {
    const step *steps; /* Up to one without a name. */
    /* Reads all that there is, and fails the test at a value that the model rules out. */
    sw_status (*audit)(void);
    /* Closes whatever is open, and forgets it. */
    void (*close)(void);
} workload;

/* The run in progress. */
extern sw_context *context;
extern size_t scale; /* The host budget in MiB, by which the work grows. */
extern bool has_device;

extern const workload TABLE_WORK;
extern const workload TENSOR_WORK;
extern const workload TRANSFER_WORK;
extern const workload FOLDER_WORK;
extern const workload SINGLE_FILE_WORK;

#endif
