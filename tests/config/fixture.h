/* Each test gets empty settings, an empty environment, and an empty current folder. */
#ifndef SW_TESTS_CONFIG_FIXTURE_H
#define SW_TESTS_CONFIG_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "config/config.h"

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

extern sw_settings *settings;

int set_up(void **state);
int tear_down(void **state);

/* Fails the test if the value is refused. */
void set(const char *name, const char *value);

/* What `settings` and the environment come to now. It lasts until the next of these calls. */
const sw_config *in_force(void);
const char *text_in_force(const char *name);

/* The status of making a config from `settings`. */
sw_status try_config(void);

/* Makes the folders too. */
void write_bytes(const char *path, const void *bytes, size_t length);
void write_file(const char *path, const char *text);

void assert_contains(const char *text, const char *part);

/* `status` is SW_ERROR_ARGUMENT, and the message holds `part`. */
void assert_refused(sw_status status, const char *part);

#endif
