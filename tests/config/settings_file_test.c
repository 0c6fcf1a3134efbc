/* INI files, as people save them. */
#include "fixture.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static sw_status load(const char *text) {
    write_file("a.ini", text);
    return sw_settings_load(settings, "a.ini");
}

static void a_file_from_any_editor_loads(void **state) {
    (void)state;
    assert_int_equal(load("\xEF\xBB\xBF# Saved on Windows\r\n"
                          "Threads=2\r\n"
                          "\r\n"
                          "[stepwell]  ; any heading\r\n"
                          "  OFFLOAD-CPU-SIZE = 64 MiB   # indented\r\n"
                          "\tcpu_ratio: 0.5 ; with a colon\r\n"
                          "; enable_aio = false\r\n"
                          "[disk]\r\n"
                          "offload_path = /mnt/fast disk#2;b\r\n"
                          "threads = 3"),
                     SW_OK);
    const sw_config *config = in_force();
    assert_int_equal(config->host_budget, 32 * SW_MIB);
    assert_true(config->cpu_size_configured);
    assert_true(config->enable_aio);
    assert_string_equal(config->offload_path, "/mnt/fast disk#2;b");
    assert_int_equal(config->threads, 3);
    assert_int_equal(load("\xEF\xBB\xBFthreads = 4\n"), SW_OK);
    assert_int_equal(in_force()->threads, 4);
    assert_int_equal(load("[cpu]\r# Lines that end in CR\rthreads = 5\r"), SW_OK);
    assert_int_equal(in_force()->threads, 5);
    assert_int_equal(load(""), SW_OK);
}

static void quotes_around_a_value_are_dropped(void **state) {
    (void)state;
    assert_int_equal(load("offload_path = \"my swap\"\noffload_disk_size = '2K' # note\n"), SW_OK);
    assert_string_equal(in_force()->offload_path, "my swap");
    assert_int_equal(in_force()->offload_disk_size, 2048);
    assert_refused(load("offload_path = \"swap #2\"\n"), "closing quote");
    assert_refused(load("offload_path = \"\n"), "closing quote");
}

static void an_error_names_the_file_and_the_first_bad_line(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\n# note\nthreads = many\n", "a.ini, line 3: threads cannot be \"many\""},
        {"threads = 1\r\nthreds = 2\r\n", "a.ini, line 2: unknown setting \"threds\""},
        {"threads 2\n", "a.ini, line 1: this is no setting"},
        {"threads = 1\n  2\n", "a.ini, line 2: this is no setting"},
        {"\n[open\nthreads = many\n", "a.ini, line 2: this is no setting"},
        {"threads =\nnonsense\n", "a.ini, line 1: threads cannot be \"\""},
        {"cpu_size_configured = true\n", "a.ini, line 1: cpu_size_configured is read-only"},
    };
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++)
        assert_refused(load(cases[i][0]), cases[i][1]);
}

static void a_long_line_is_taken_whole_or_refused(void **state) {
    (void)state;
    char path[512] = {0};
    char text[1024];
    size_t longest_taken = 0;
    for (size_t length = 1; length < sizeof path; length++) {
        path[length - 1] = 'p';
        snprintf(text, sizeof text, "threads = 1\r\noffload_path = %s\r\n", path);
        sw_status status = load(text);
        if (status != SW_OK) {
            assert_refused(status, "a.ini, line 2: the line has");
            continue;
        }
        assert_string_equal(in_force()->offload_path, path);
        longest_taken = length;
    }
    assert_in_range(longest_taken, 180, sizeof path - 2);
    snprintf(text, sizeof text, "threads = 9 # %s\n", path);
    assert_int_equal(load(text), SW_OK);
    assert_int_equal(in_force()->threads, 9);
}

static void a_file_and_a_value_may_reach_their_limits_and_not_pass_them(void **state) {
    (void)state;
    static char text[256 * 1024 + 1];
    static const char last[] = "\nthreads=7";
    memset(text, '#', sizeof text);
    memcpy(text + sizeof text - sizeof last, last, sizeof last - 1);
    write_bytes("longest.ini", text, sizeof text - 1);
    assert_int_equal(sw_settings_load(settings, "longest.ini"), SW_OK);
    assert_int_equal(in_force()->threads, 7);
    write_bytes("longer.ini", text, sizeof text);
    assert_refused(sw_settings_load(settings, "longer.ini"), "over 256 KiB");

    uint64_t bytes;
    snprintf(text, sizeof text, "  %094dk ", 3);
    assert_int_equal(sw_size_parse("size", text, &bytes), SW_OK);
    assert_int_equal(bytes, 3 * 1024);
    snprintf(text, sizeof text, "%095dk", 3);
    assert_refused(sw_size_parse("size", text, &bytes), "size cannot be");

    memset(text, '/', 4096);
    text[4096] = '\0';
    assert_refused(sw_settings_set(settings, "offload_path", text), "4096 bytes");
    assert_int_equal(sw_settings_set(settings, "offload_path", text + 1), SW_OK);
}

static void what_is_not_a_text_file_is_refused(void **state) {
    (void)state;
    write_bytes("utf16.ini", "\xFF\xFEt\0h\0", 6);
    assert_refused(sw_settings_load(settings, "utf16.ini"), "UTF-8");
    assert_refused(load("\n{\"threads\": 2, \"enable_aio\": false}"), "a.ini looks like JSON");
    assert_refused(sw_settings_load(settings, "/dev/zero"), "over 256 KiB");
    assert_int_equal(sw_settings_load(settings, "."), SW_ERROR_IO);
    assert_int_equal(sw_last_errno(), EISDIR);
    assert_int_equal(sw_settings_load(settings, "absent.ini"), SW_ERROR_IO);
    assert_int_equal(sw_last_errno(), ENOENT);
    assert_contains(sw_last_error(), "absent.ini");
}

static void a_failed_load_changes_nothing(void **state) {
    (void)state;
    assert_int_equal(load("threads = 5\n"), SW_OK);
    assert_refused(load("threads = 6\nenable_aio = no\ncpu_ratio = 2\n"), "line 3");
    assert_int_equal(in_force()->threads, 5);
    assert_true(in_force()->enable_aio);
}

static void a_loaded_file_replaces_the_environments_and_an_earlier_one(void **state) {
    (void)state;
    setenv("STEPWELL_CONFIG", "default.ini", 1);
    assert_int_equal(try_config(), SW_ERROR_IO);
    assert_int_equal(sw_last_errno(), ENOENT);
    assert_contains(sw_last_error(), "STEPWELL_CONFIG");
    write_file("default.ini", "enable_aio = false\n");
    assert_false(in_force()->enable_aio);
    assert_int_equal(load("aio_engine = threads\n"), SW_OK);
    assert_true(in_force()->enable_aio);
    assert_int_equal(load("threads = 1\n"), SW_OK);
    assert_string_equal(in_force()->aio_engine, "auto");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_file_from_any_editor_loads),
        TEST(quotes_around_a_value_are_dropped),
        TEST(an_error_names_the_file_and_the_first_bad_line),
        TEST(a_long_line_is_taken_whole_or_refused),
        TEST(a_file_and_a_value_may_reach_their_limits_and_not_pass_them),
        TEST(what_is_not_a_text_file_is_refused),
        TEST(a_failed_load_changes_nothing),
        TEST(a_loaded_file_replaces_the_environments_and_an_earlier_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
