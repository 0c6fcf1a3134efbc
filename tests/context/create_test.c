/* What making a context refuses, and whether each remedy works. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include <stepwell/stepwell.h>

static sw_status create_and_close(const char *budget, const char *queue_depth) {
    sw_settings *settings;
    assert_int_equal(sw_settings_create(&settings), SW_OK);
    assert_int_equal(sw_settings_set(settings, "offload_cpu_size", budget), SW_OK);
    assert_int_equal(sw_settings_set(settings, "offload_disk_size", "0"), SW_OK);
    assert_int_equal(sw_settings_set(settings, "aio_queue_depth", queue_depth), SW_OK);
    sw_context *context;
    sw_status status = sw_context_create(settings, &context);
    sw_context_close(context);
    sw_settings_close(settings);
    return status;
}

static void a_budget_that_buffers_fill_names_one_that_suffices(void **state) {
    (void)state;
    static const char remedy[] = "set offload_cpu_size to at least ";
    assert_int_equal(create_and_close("1MB", "32768"), SW_ERROR_BUDGET);
    const char *found = strstr(sw_last_error(), remedy);
    assert_non_null(found);
    char *named = strdup(found + strlen(remedy));
    assert_int_equal(create_and_close(named, "32768"), SW_OK);
    free(named);
}

static void an_unknown_instruction_set_names_its_variable(void **state) {
    (void)state;
    setenv("STEPWELL_ISA", "sse9", 1);
    sw_status status = create_and_close("1MB", "1");
    unsetenv("STEPWELL_ISA");
    assert_int_equal(status, SW_ERROR_ARGUMENT);
    assert_non_null(strstr(sw_last_error(), "STEPWELL_ISA"));
    assert_non_null(strstr(sw_last_error(), "\"sse9\"; use scalar"));
}

static void a_report_from_a_later_release_may_have_room_for_more_paths(void **state) {
    (void)state;
    struct {
        sw_capability known;
        char later[3][SW_ASCEND_PATH_BYTES];
    } newer;
    memset(&newer, 0xff, sizeof newer);
    newer.known.size = sizeof newer;
    assert_int_equal(sw_capability_probe(0, &newer.known), SW_OK);
    assert_string_equal(newer.known.name, "scalar");
    assert_string_equal(newer.later[2], "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_budget_that_buffers_fill_names_one_that_suffices),
        cmocka_unit_test(an_unknown_instruction_set_names_its_variable),
        cmocka_unit_test(a_report_from_a_later_release_may_have_room_for_more_paths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
