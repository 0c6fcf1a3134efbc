/* What the device tests share: the device under test, and memory that lasts until a test ends. */
#ifndef TESTS_DEVICE_RIG_H
#define TESTS_DEVICE_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "device/device.h"

#define assert_ok(call)                                 \
    do {                                                \
        if ((call) != SW_OK)                            \
            fail_msg("%s: %s", #call, sw_last_error()); \
    } while (0)

#define assert_fails(call, status, words) \
    do {                                  \
        assert_int_equal(call, status);   \
        assert_message_has(words);        \
    } while (0)

#define RIG_TEST(test) cmocka_unit_test_teardown(test, rig_release)

extern sw_device *device;
extern const sw_device_ops *ops;
extern sw_device_stream *stream;
/* The device promises the CPU's bits, and takes slots and sources that are out of range. */
extern bool device_is_exact;

/* Opens the device that the first argument names. Exits with the status of a skip if it is
 * unavailable. */
void rig_open(int argc, char **argv);
void rig_close(void);

/* Frees all that the functions below have handed out. */
int rig_release(void **state);

/* Zeroed. */
void *host_memory(size_t bytes);
void *pinned_memory(size_t bytes);
void *device_memory(size_t bytes);
/* On `stream`, with a workspace of its own. */
const sw_device_work *work_with(size_t workspace_bytes);
/* A copy on the device, `offset` bytes into its allocation. NULL stays NULL. */
void *upload(const void *host, size_t bytes, size_t offset);
/* A copy on the host, once `stream` is done. */
void *download(const void *memory, size_t bytes);

/* From one fixed seed. */
uint64_t random_bits(void);
uint32_t random_below(uint32_t limit);
void fill_randomly(void *memory, size_t bytes);

void assert_message_has(const char *words);

/* Runs `body` in a forked child, and returns how that ended, as waitpid tells it. */
int run_in_child(int (*body)(void));

#endif
