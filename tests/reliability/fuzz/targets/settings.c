/* An input is tried as a settings file, as a name and a value, and as a size. */
#include <inttypes.h>
#include <stdio.h>

#include "fuzzer.h"

#define PATH "settings.ini"

/* A context acts on these, so a stronger source keeps every input from deciding them. */
static const char *const fixed[][2] = {{"offload_path", "."},
                                       {"aio_plugin", ""},
                                       {"device", "none"},
                                       {"enable_aio", "false"},
                                       {"threads", "1"}};

static sw_setting_info setting_at(size_t index) {
    sw_setting_info setting = {.size = sizeof setting};
    OK(sw_setting_describe(index, &setting));
    return setting;
}

static sw_status start(sw_settings *settings, sw_context **context) {
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        OK(sw_settings_set(settings, fixed[i][0], fixed[i][1]));
    return sw_context_create(settings, context);
}

static void prepare(void) {
    static const char *const texts[] = {
        "\xEF\xBB\xBF[memory]\r\n  Offload-CPU-Size = '1.5 GiB' # each\r\n; note\rcpu_ratio: 0.5\n",
        "device = cuda:1\naio_engine = \"threads\"\noffload_param = disk\nthreads=4\n",
        "host_mem_block_size=20k\naio_block_size=5000\noffload_disk_size=0\noffload_cpu_size=2m",
        "1023.999999999999999999 TiB",
        ".5k",
        "9223372036854775807 bytes",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        add_seed(texts[i], strlen(texts[i]));
    sw_settings *settings = make_settings((setup){.host = 64 * MIB, .disk = GIB});
    sw_context *context;
    OK(start(settings, &context));
    for (size_t i = 0; i < sw_setting_count(); i++) {
        const char *value;
        char line[256];
        OK(sw_context_get_setting(context, setting_at(i).name, &value));
        add_seed(line, (size_t)snprintf(line, sizeof line, "%s=%s", setting_at(i).name, value));
    }
    sw_context_close(context);
    sw_settings_close(settings);
}

/* Sizes */

/* Works by floating point where the library works by digits, so it can be off in the last place. */
static long double estimate_size(const char *text) {
    char number[128] = "";
    text += strspn(text, " \t\r\n\v\f");
    size_t length = strspn(text, "0123456789.");
    memcpy(number, text, smaller(length, sizeof number - 1));
    long double size = strtold(number, NULL);
    const char *unit = strpbrk(text + length, "KMGTkmgt");
    /* The t of "bytes" is no unit. */
    if (!unit || strpbrk(text + length, "yY"))
        return size;
    static const char units[] = "kmgt";
    return size * (long double)(KIB << 10 * (strchr(units, *unit | ' ') - units));
}

static bool try_size(const char *text) {
    uint64_t bytes;
    sw_status status = sw_size_parse("the size", text, &bytes);
    if (status != SW_OK) {
        FAILS(status, SW_ERROR_ARGUMENT, "the size cannot be");
        return false;
    }
    long double error = estimate_size(text) - (long double)bytes;
    assert_true(error >= -1 && error <= 2);
    assert_in_range(bytes, 1, INT64_MAX);
    return true;
}

/* Settings */

/* The values in force can be set again, and then stay as they are. */
static void expect_values_settled(sw_context *context) {
    sw_settings *copy;
    const char *values[2];
    OK(sw_settings_create(&copy));
    for (size_t i = 0; i < sw_setting_count(); i++) {
        OK(sw_context_get_setting(context, setting_at(i).name, &values[0]));
        if (!setting_at(i).read_only)
            OK(sw_settings_set(copy, setting_at(i).name, values[0]));
    }
    sw_context *twin;
    OK(start(copy, &twin));
    for (size_t i = 0; i < sw_setting_count(); i++) {
        OK(sw_context_get_setting(context, setting_at(i).name, &values[0]));
        OK(sw_context_get_setting(twin, setting_at(i).name, &values[1]));
        if (!setting_at(i).read_only)
            assert_string_equal(values[1], values[0]);
    }
    sw_context_close(twin);
    sw_settings_close(copy);
}

static void try_context_of(sw_settings *settings) {
    sw_context *context;
    sw_status status = start(settings, &context);
    if (status != SW_OK) {
        bool is_too_much = status == SW_ERROR_SYSTEM || status == SW_ERROR_BUDGET;
        FAILS(status, is_too_much ? status : SW_ERROR_ARGUMENT, "offload_cpu_size");
        return;
    }
    expect_values_settled(context);
    sw_context_close(context);
}

static bool try_file(sw_settings *settings, contents input) {
    write_file(PATH, input.bytes, input.size);
    sw_status status = sw_settings_load(settings, PATH);
    if (status != SW_OK)
        FAILS(status, SW_ERROR_ARGUMENT, PATH);
    return status == SW_OK;
}

static bool run(contents input) {
    sw_settings *settings;
    OK(sw_settings_create(&settings));
    bool taken = try_file(settings, input);
    char *value = strchrnul(input.bytes, '=');
    if (*value)
        *value++ = '\0';
    sw_status status = sw_settings_set(settings, input.bytes, value);
    if (status != SW_OK)
        FAILS(status, SW_ERROR_ARGUMENT, "; ");
    if (*value && (taken || status == SW_OK))
        try_context_of(settings);
    sw_settings_close(settings);
    return try_size(*value ? value : input.bytes) || taken;
}

/* Names are folded letter by letter, which gives libFuzzer no word to learn. */
static size_t mutate(char *input, size_t size, size_t capacity, rng *random) {
    const char *equals = memrchr(input, '=', size);
    if (random_below(random, 4) > 0) {
        size_t start = equals ? (size_t)(equals + 1 - input) : 0;
        return start + mutate_bytes(input + start, size - start, capacity - start);
    }
    static const char *const units[] = {"", "k", " MB", "GiB", ".75t", "e-9"};
    char line[128];
    size_t length = (size_t)snprintf(line, sizeof line, "\n%s=%" PRIu64 "%s",
                                     setting_at(random_below(random, sw_setting_count())).name,
                                     edgy_number(MIB, random), PICK(random, units));
    if (size + length > capacity)
        return 0;
    memcpy(input + size, line, length);
    return size + length;
}

const fuzz_target target = {"settings", 4000, prepare, run, mutate};
