/* Names, values, defaults and the order of the sources. */
#include "fixture.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os_machine.h"

static void sizes_are_powers_of_1024_in_every_spelling(void **state) {
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {
        {"0", 0},
        {"12345", 12345},
        {"512B", 512},
        {"3k", 3072},
        {"3KB", 3072},
        {"3KiB", 3072},
        {"1mb", 1048576},
        {"1MIB", 1048576},
        {"3.5GB", 3758096384},
        {"5.GB", 5368709120},
        {".5g", 536870912},
        {"010GB", 10737418240},
        {"0.0009765625GB", 1048576},
        {"0.3K", 307},
        {"0.99999999999999999999999999T", 1099511627775},
        {"2T", 2199023255552},
        {" 104 MiB\n", 109051904},
        {"9007199254740993", 9007199254740993},
        {"1048576TB", 1152921504606846976},
    };
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++) {
        set("offload_disk_size", cases[i].text);
        assert_int_equal(in_force()->offload_disk_size, cases[i].bytes);
    }
}

static void a_size_that_a_message_names_can_be_set_and_is_enough(void **state) {
    (void)state;
    for (uint64_t bytes = 1; bytes < UINT64_C(1) << 59; bytes = bytes * 7 + 3) {
        set("offload_disk_size", sw_size_text(bytes).text);
        assert_in_range(in_force()->offload_disk_size, bytes, bytes + bytes / 10);
    }
}

static void assert_all_refused(const char *name, const char *const *values, const char *remedy) {
    for (; *values; values++) {
        assert_refused(sw_settings_set(settings, name, *values), remedy);
        assert_contains(sw_last_error(), name);
        assert_contains(sw_last_error(), *values);
    }
}

#define VALUES(...) ((const char *const[]){__VA_ARGS__, NULL})

static void bad_values_are_refused_with_name_value_and_remedy(void **state) {
    (void)state;
    assert_all_refused("offload_disk_size",
                       VALUES("", " ", "GB", ".", ".GB", "-1", "-1GB", "1.5", "1,5GB", "1.2.3G",
                              "1e9", "0x10", "1PB", "1Gi", "1GBs", "1 2", "1G B", "lots"),
                       "such as 512MB");
    assert_all_refused("aio_block_size", VALUES("0", "4095"), "at least 4 KiB");
    assert_all_refused("aio_block_size", VALUES("1073741825"), "at most 1 GiB");
    assert_all_refused("threads", VALUES("", "0", "-1", "1025", "1.5", "2K", "two"), "1 to 1024");
    assert_all_refused("aio_queue_depth", VALUES("0", "32769"), "1 to 32768");
    assert_all_refused("cpu_ratio",
                       VALUES("", "0", "-0.5", "1.0001", "0,5", "50%", "nan", "inf", "1e-999"),
                       "above 0 and at most 1");
    assert_all_refused("enable_aio", VALUES("", "2", "tru", "maybe"), "true or false");
    assert_all_refused("aio_engine", VALUES("", "uring"), "auto, io_uring, libaio or threads");
    assert_all_refused(
        "device",
        VALUES("", "gpu", "cpu", "0", "cuda:", "cuda:-1", "cuda:1:2", "none:0", "ascend:99999"),
        "choose none, cuda or ascend");
    assert_all_refused("hbm_ratio", VALUES("0", "1.5"), "above 0 and at most 1");
    assert_all_refused("offload_path", VALUES(""), "name a folder");
    assert_all_refused("offload_path", VALUES("~", "~/swap"), "write the folder in full");
}

static void huge_numbers_do_not_wrap_round(void **state) {
    (void)state;
    assert_all_refused("offload_disk_size",
                       VALUES("18446744073709551616", "18446744073709551617", "16777216T",
                              "16777217T", "1048576.1T", "99999999999999999999999999999999999K"),
                       "at most");
    assert_all_refused("threads", VALUES("4294967297", "18446744073709551617"), "1 to 1024");
}

static void a_path_is_kept_whole_up_to_the_systems_limit(void **state) {
    (void)state;
    char path[PATH_MAX + 1] = {0};
    memset(path, 'a', PATH_MAX);
    assert_refused(sw_settings_set(settings, "offload_path", path), "4096 bytes");
    assert_refused(sw_settings_set(settings, "threads", path), "1 to 1024");
    assert_refused(sw_settings_set(settings, path, "1"), "unknown setting");
    set("offload_path", path + 1);
    assert_string_equal(in_force()->offload_path, path + 1);
}

static void names_and_words_take_any_case_and_dashes(void **state) {
    (void)state;
    set("AIO-Engine", "IO-URING");
    assert_string_equal(text_in_force("aio-ENGINE"), "io_uring");
    const char *const *words = VALUES("False", "TRUE", "no", "Yes", "off", "on", "0", "1");
    for (size_t i = 0; words[i]; i++) {
        set("enable_aio", words[i]);
        assert_int_equal(in_force()->enable_aio, i % 2);
    }
}

static void an_unknown_name_suggests_the_nearest(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"offload_cpu_sise", "mean offload_cpu_size?"},
        {"offload_ddr_size", "mean offload_cpu_size?"},
        {"cpu-size", "mean offload_cpu_size?"},
        {"OFLOAD-DISK-SIZE", "mean offload_disk_size?"},
        {"path", "mean offload_path?"},
        {"num_threads", "mean threads?"},
        {"aio_que_deep", "mean aio_queue_depth?"},
        {"max_device_memory", "mean device_mem_size?"},
        {"host_size", "lists them all"},
        {"memory", "lists them all"},
    };
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++) {
        assert_refused(sw_settings_set(settings, cases[i][0], "1"), cases[i][1]);
        assert_contains(sw_last_error(), cases[i][0]);
        const char *value;
        assert_refused(sw_config_text(in_force(), cases[i][0], &value), cases[i][1]);
    }
}

static void mindspores_habits_are_answered_with_what_to_do_here(void **state) {
    (void)state;
    assert_all_refused("offload_cpu_size", VALUES("0", "0.0GB"), "unset for the default (half of");
    assert_all_refused("host_mem_block_size", VALUES("0"), "at least 1 byte, or leave it unset");
    assert_all_refused("offload_cpu_size", VALUES("512"), "without a unit counts bytes");
    assert_refused(sw_settings_set(settings, "memory_offload", "ON"), "always on");
    assert_refused(sw_settings_set(settings, "enable_offload", "true"), "always on");
}

static void a_failed_update_changes_nothing(void **state) {
    (void)state;
    set("threads", "7");
    assert_refused(sw_settings_set(settings, "threads", "0"), "threads");
    assert_refused(sw_settings_set(settings, "offload_cpu_size", "1K"), "offload_cpu_size");
    assert_int_equal(in_force()->threads, 7);
    assert_false(in_force()->cpu_size_configured);
}

static void null_arguments_are_refused(void **state) {
    (void)state;
    assert_refused(sw_settings_create(NULL), "NULL");
    assert_refused(sw_settings_set(NULL, "threads", "1"), "NULL");
    assert_refused(sw_settings_set(settings, NULL, "1"), "NULL");
    assert_refused(sw_settings_set(settings, "threads", NULL), "NULL");
    assert_refused(sw_settings_load(NULL, "a.ini"), "NULL");
    assert_refused(sw_settings_load(settings, NULL), "NULL");
    assert_refused(sw_settings_set_logger(NULL, NULL, NULL), "NULL");
    assert_refused(sw_config_text(in_force(), "threads", NULL), "NULL");
    assert_refused(sw_setting_describe(0, NULL), "NULL");
    assert_refused(sw_setting_describe(sw_setting_count(), &(sw_setting_info){0}), "no setting");
    sw_settings_close(NULL);
}

static void the_defaults_are_the_documented_ones(void **state) {
    (void)state;
    const sw_config *config = in_force();
    assert_true(config->cpu_ratio == 1);
    assert_int_equal(config->host_budget, config->offload_cpu_size);
    assert_string_equal(config->offload_path, "/var/tmp");
    assert_true(config->enable_aio);
    assert_int_equal(config->aio_block_size, SW_MIB);
    assert_int_equal(config->aio_queue_depth, 256);
    assert_string_equal(config->aio_engine, "auto");
    assert_string_equal(config->device, "none");
    assert_true(config->hbm_ratio == 0.5 && config->enable_pinned_mem);
    assert_int_equal(config->threads, sw_os_usable_cpus(SW_THIS_MACHINE));
    assert_false(config->cpu_size_configured);
    assert_false(config->path_configured);
    assert_null(config->isa);
}

static void the_path_defaults_to_tmpdir(void **state) {
    (void)state;
    setenv("TMPDIR", "/scratch", 1);
    assert_string_equal(in_force()->offload_path, "/scratch");
    assert_false(in_force()->path_configured);
    setenv("STEPWELL_OFFLOAD_PATH", "swap", 1);
    assert_string_equal(in_force()->offload_path, "swap");
    assert_true(in_force()->path_configured);
}

/* Other programs take and free memory and disk meanwhile, so the machine is read on both sides. */
static void assert_share(uint64_t value, uint64_t before, uint64_t after, double share) {
    assert_in_range(value, (uint64_t)(0.9 * share * (double)sw_min(before, after)),
                    (uint64_t)(1.1 * share * (double)sw_max(before, after)));
}

static void assert_default_budgets(double ranks) {
    uint64_t memory = sw_os_available_memory(SW_THIS_MACHINE);
    uint64_t disk = sw_os_free_space(".");
    const sw_config *config = in_force();
    assert_share(config->offload_cpu_size, memory, sw_os_available_memory(SW_THIS_MACHINE),
                 0.5 / ranks);
    assert_share(config->offload_disk_size, disk, sw_os_free_space("."), 0.4 / ranks);
}

static void ranks_share_the_default_budgets_but_not_given_ones(void **state) {
    (void)state;
    set("offload_path", "not/made/yet");
    assert_default_budgets(1);
    setenv("LOCAL_WORLD_SIZE", "8", 1);
    assert_default_budgets(8);
    setenv("LOCAL_WORLD_SIZE", "1000000000", 1);
    assert_int_equal(in_force()->host_budget, SW_MIB);
    setenv("LOCAL_WORLD_SIZE", "0", 1);
    assert_refused(try_config(), "LOCAL_WORLD_SIZE is \"0\"");
    setenv("LOCAL_WORLD_SIZE", "8", 1);
    set("offload_cpu_size", "1G");
    set("offload_disk_size", "2G");
    assert_int_equal(in_force()->offload_cpu_size, SW_GIB);
    assert_int_equal(in_force()->offload_disk_size, 2 * SW_GIB);
    assert_true(in_force()->cpu_size_configured);
}

static void a_host_budget_under_1_mib_is_refused(void **state) {
    (void)state;
    assert_all_refused("offload_cpu_size", VALUES("0", "1048575"), "at least 1 MiB");
    set("offload_cpu_size", "4M");
    set("cpu_ratio", "0.25");
    assert_int_equal(in_force()->host_budget, SW_MIB);
    assert_int_equal(in_force()->offload_cpu_size, 4 * SW_MIB);
    set("cpu_ratio", "0.2");
    assert_refused(try_config(), "4 MiB times cpu_ratio of 0.2");
    assert_contains(sw_last_error(), "at least 1 MiB");
}

static void block_sizes_read_back_as_fitted(void **state) {
    (void)state;
    set("offload_cpu_size", "128M");
    assert_string_equal(text_in_force("host_mem_block_size"), "131072");
    static const char *const cases[][2] = {
        {"1", "16384"}, {"20481", "24576"}, {"1M", "1048576"}, {"1GB", "8388608"}};
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++) {
        set("host_mem_block_size", cases[i][0]);
        assert_string_equal(text_in_force("host_mem_block_size"), cases[i][1]);
    }
    set("cpu_ratio", "0.01");
    assert_string_equal(text_in_force("host_mem_block_size"), "81920");
    set("aio_block_size", "12287");
    assert_string_equal(text_in_force("aio_block_size"), "8192");
}

static void what_is_read_back_can_be_set_again(void **state) {
    (void)state;
    set("cpu_ratio", "0.30000000000000004");
    set("host_mem_block_size", "100K");
    set("aio_block_size", "0.001GB");
    sw_config *first = NULL;
    assert_int_equal(sw_config_create(settings, &first), SW_OK);
    for (size_t i = 0; i < sw_setting_count(); i++) {
        sw_setting_info info = {.size = sizeof info};
        const char *value = NULL;
        assert_int_equal(sw_setting_describe(i, &info), SW_OK);
        assert_int_equal(sw_config_text(first, info.name, &value), SW_OK);
        if (info.read_only) {
            assert_refused(sw_settings_set(settings, info.name, value), "read-only");
            continue;
        }
        set(info.name, value);
        assert_string_equal(text_in_force(info.name), value);
    }
    assert_true(in_force()->cpu_ratio == 0.30000000000000004);
    assert_int_equal(in_force()->host_budget, first->host_budget);
    sw_config_close(first);
}

static void the_caller_beats_the_environment_which_beats_the_file(void **state) {
    (void)state;
    write_file("a.ini", "threads = 3\naio_queue_depth = 3\noffload_disk_size = 3\n");
    set("threads", "1");
    setenv("STEPWELL_THREADS", "not even read", 1);
    setenv("STEPWELL_AIO_QUEUE_DEPTH", "2", 1);
    setenv("STEPWELL_OFFLOAD_DISK_SIZE", "", 1);
    assert_int_equal(sw_settings_load(settings, "a.ini"), SW_OK);
    assert_int_equal(in_force()->threads, 1);
    assert_int_equal(in_force()->aio_queue_depth, 2);
    assert_int_equal(in_force()->offload_disk_size, 3);
}

static void a_bad_variable_is_named(void **state) {
    (void)state;
    setenv("STEPWELL_OFFLOAD_CPU_SIZE", "plenty", 1);
    assert_refused(try_config(), "STEPWELL_OFFLOAD_CPU_SIZE");
    assert_contains(sw_last_error(), "\"plenty\"");
}

static char warnings[1024];

static void keep_warning(void *user, sw_log_level level, const char *message) {
    assert_ptr_equal(user, warnings);
    assert_int_equal(level, SW_LOG_WARNING);
    size_t used = strlen(warnings);
    snprintf(warnings + used, sizeof warnings - used, "%s", message);
}

static void other_variables_are_no_error_and_a_misspelt_one_warns(void **state) {
    (void)state;
    assert_int_equal(sw_settings_set_logger(settings, keep_warning, warnings), SW_OK);
    setenv("STEPWELL_TEST_DATA", "data", 1);
    setenv("STEPWELL_ISA", "scalar", 1);
    setenv("STEPWELL_CONFIG", "", 1);
    setenv("STEPWELL_THREADS", "5", 1);
    setenv("STEPWELL_CPU_RATO", "0.5", 1);
    assert_true(in_force()->cpu_ratio == 1);
    assert_string_equal(warnings, "the environment variable STEPWELL_CPU_RATO is ignored; did you "
                                  "mean STEPWELL_CPU_RATIO?");
}

static void a_host_budget_beyond_the_machine_warns(void **state) {
    (void)state;
    warnings[0] = '\0';
    assert_int_equal(sw_settings_set_logger(settings, keep_warning, warnings), SW_OK);
    set("offload_cpu_size", "1024TB");
    set("cpu_ratio", "1e-9");
    assert_int_equal(try_config(), SW_OK);
    assert_string_equal(warnings, "");
    set("cpu_ratio", "0.5");
    assert_int_equal(try_config(), SW_OK);
    assert_contains(warnings, "the host budget is 512 TiB");
    assert_contains(warnings, "lower offload_cpu_size");
}

static void a_config_needs_no_settings_and_keeps_its_own_strings(void **state) {
    (void)state;
    char path[] = "TMPDIR=first";
    char isa[] = "STEPWELL_ISA=scalar";
    putenv(path);
    putenv(isa);
    sw_config *config = NULL;
    assert_int_equal(sw_config_create(NULL, &config), SW_OK);
    clearenv();
    memset(path, 0, sizeof path);
    memset(isa, 0, sizeof isa);
    assert_string_equal(config->offload_path, "first");
    assert_string_equal(config->isa, "scalar");
    sw_config_close(config);
}

static void *keep_setting_the_path(void *path) {
    for (int i = 0; i < 2000; i++)
        sw_settings_set(settings, "offload_path", path);
    return NULL;
}

static void threads_may_share_settings(void **state) {
    (void)state;
    char paths[2][8] = {"left", "right"};
    set("offload_path", paths[0]);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, keep_setting_the_path, paths[i]), 0);
    int torn = 0;
    for (int i = 0; i < 50; i++) {
        const char *path = in_force()->offload_path;
        torn += strcmp(path, paths[0]) != 0 && strcmp(path, paths[1]) != 0;
    }
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(torn, 0);
}

static void device_reads_back_with_its_number(void **state) {
    (void)state;
    static const char *const forms[][2] = {{"cuda", "cuda:0"},
                                           {" CUDA:07 ", "cuda:7"},
                                           {"Ascend:65535", "ascend:65535"},
                                           {"None", "none"}};
    for (size_t i = 0; i < SW_COUNT_OF(forms); i++) {
        set("device", forms[i][0]);
        assert_string_equal(text_in_force("device"), forms[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(device_reads_back_with_its_number),
        TEST(sizes_are_powers_of_1024_in_every_spelling),
        TEST(a_size_that_a_message_names_can_be_set_and_is_enough),
        TEST(bad_values_are_refused_with_name_value_and_remedy),
        TEST(huge_numbers_do_not_wrap_round),
        TEST(a_path_is_kept_whole_up_to_the_systems_limit),
        TEST(names_and_words_take_any_case_and_dashes),
        TEST(an_unknown_name_suggests_the_nearest),
        TEST(mindspores_habits_are_answered_with_what_to_do_here),
        TEST(a_failed_update_changes_nothing),
        TEST(null_arguments_are_refused),
        TEST(the_defaults_are_the_documented_ones),
        TEST(the_path_defaults_to_tmpdir),
        TEST(ranks_share_the_default_budgets_but_not_given_ones),
        TEST(a_host_budget_under_1_mib_is_refused),
        TEST(block_sizes_read_back_as_fitted),
        TEST(what_is_read_back_can_be_set_again),
        TEST(the_caller_beats_the_environment_which_beats_the_file),
        TEST(a_bad_variable_is_named),
        TEST(other_variables_are_no_error_and_a_misspelt_one_warns),
        TEST(a_host_budget_beyond_the_machine_warns),
        TEST(a_config_needs_no_settings_and_keeps_its_own_strings),
        TEST(threads_may_share_settings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
