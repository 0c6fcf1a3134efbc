/* Settings in a program that has chosen the Turkish locale. */
#include "fixture.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

static void the_decimal_point_stays_a_point(void **state) {
    (void)state;
    set("offload_cpu_size", "1.5GB");
    set("cpu_ratio", "0.25");
    assert_int_equal(in_force()->host_budget, 384 * SW_MIB);
    assert_string_equal(text_in_force("cpu_ratio"), "0.25");
    assert_refused(sw_settings_set(settings, "cpu_ratio", "0,25"), "such as 0.5");
    char programs_own[8];
    snprintf(programs_own, sizeof programs_own, "%.1f", 0.5);
    assert_string_equal(programs_own, "0,5");
}

static void capital_i_stays_the_capital_of_i(void **state) {
    (void)state;
    set("AIO_ENGINE", "LIBAIO");
    setenv("STEPWELL_OFFLOAD_DISK_SIZE", "1KIB", 1);
    assert_string_equal(in_force()->aio_engine, "libaio");
    assert_int_equal(in_force()->offload_disk_size, 1024);
}

int main(void) {
    if (!setlocale(LC_ALL, "tr_TR")) {
        puts("skipped: localedef could not build tr_TR; install the locales package");
        return 77;
    }
    const struct CMUnitTest tests[] = {
        TEST(the_decimal_point_stays_a_point),
        TEST(capital_i_stays_the_capital_of_i),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
