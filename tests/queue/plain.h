/* Named files by the C library alone, to check Stepwell's against. */
#ifndef SW_TESTS_QUEUE_PLAIN_H
#define SW_TESTS_QUEUE_PLAIN_H

#include "fixture.h"

/* As TEST, but whatever the test leaves in its folder is removed. */
#define FILE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, clear_and_tear_down)
int clear_and_tear_down(void **state);

/* A path in the test's folder. The last eight stay valid. */
const char *path_of(const char *name);

void write_plainly(const char *path, const void *bytes, size_t size);
/* Reads at most BUFFER_BYTES, and returns how many there were. */
size_t read_plainly(const char *path, void *bytes);

/* Sets the limit on file size, and returns the old one. */
uint64_t limit_file_size(uint64_t bytes);

/* `status` is SW_ERROR_CORRUPT, and the message holds the path and `part`. */
void assert_corrupt(sw_status status, const char *path, const char *part);

#endif
