/* Tests of loading CANN, which a process does once. Each runs in a child, whose current folder is a
 * scratch one with a copy of the double in `cann`, which ASCEND_HOME_PATH names. */
#ifndef TESTS_DEVICE_ASCEND_INSTALLATION_H
#define TESTS_DEVICE_ASCEND_INSTALLATION_H

#include <stepwell/stepwell.h>

#include "../rig.h"
#include "base/numbers.h"
#include "device/ascend/runtime.h"

#define VENDOR_LIBRARY(name) "cann/opp/vendors/" name "/op_api/lib/libcust_opapi.so"

/* Defines a test. */
#define IN_CHILD(name) FOR_EACH_IN_CHILD(name, 1)

/* Defines a test whose body gets each `turn` below `turns`, in a child of its own. */
#define FOR_EACH_IN_CHILD(name, turns)                                     \
    static void name##_body(size_t turn);                                  \
    static void name(void **state) {                                       \
        (void)state;                                                       \
        for (size_t turn = 0; turn < (turns); turn++)                      \
            assert_int_equal(run_with_installation(name##_body, turn), 0); \
    }                                                                      \
    static void name##_body(size_t turn __attribute__((unused)))

/* Returns how the child ended, as waitpid tells it. */
int run_with_installation(void (*body)(size_t turn), size_t turn);

/* The absolute form of a path in the scratch folder. It lasts until the next call. */
const char *absolute(const char *path);
void write_file(const char *path, const char *text);
/* Makes the folders above `to`. */
void move_file(const char *from, const char *to);
/* Edits a library so that the loader no longer finds one of its symbols. */
void hide_symbol(const char *library, const char *symbol);

void assert_contains(const char *text, const char *part);
void assert_defined_in(const char *symbol, const char *library);
sw_ascend_library_info library_number(size_t index);

/* The runtime's functions, as another user of it has them. */
const sw_acl *acl(void);
/* The calls that the double has had from this thread since the last time. */
const char *journal(void);

/* Opens ascend:0 for the rig. This thread then has its context. */
void open_device(void);
void close_device(void);

/* A list of floats on the device. */
sw_ascend_tensor tensor_of(const float *values, size_t count);
/* With a workspace of 4 KiB, on the rig's stream. */
sw_ascend_call call_of(const char *name, const sw_ascend_argument *arguments, size_t count);
sw_status run_operator(const char *name, const sw_ascend_argument *arguments, size_t count);
/* What aclnnSqrt makes of 81. */
float root_of_81(void);

#endif
