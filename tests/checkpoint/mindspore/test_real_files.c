/* Files that MindSpore wrote, from the folder ckpt/ of STEPWELL_TEST_DATA. Beside each, a
 * .tensors.tsv lists its tensors' names, stored dims, types, sizes and sums. */
#include <glob.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "scene.h"

static glob_t files;

static double half_value(uint16_t bits) {
    int exponent = bits >> 10 & 31;
    double magnitude =
        exponent ? ldexp(1024 + (bits & 1023), exponent - 25) : ldexp(bits & 1023, -24);
    return bits >> 15 ? -magnitude : magnitude;
}

static double element(sw_dtype dtype, const void *data, size_t i) {
    switch (dtype) {
    case SW_FLOAT16:
        return half_value(((const uint16_t *)data)[i]);
    case SW_FLOAT32:
        return ((const float *)data)[i];
    case SW_FLOAT64:
        return ((const double *)data)[i];
    default:
        assert_int_equal(dtype, SW_INT32);
        return ((const int32_t *)data)[i];
    }
}

static void expect_listed_tensor(size_t index, char *line) {
    sw_object_info info = {.size = sizeof info};
    OK(sw_checkpoint_get_object(opened, index, &info));
    assert_string_equal(info.name, strsep(&line, "\t"));
    char shape[256] = "[0";
    size_t length = info.rank == 0 ? 2 : 1;
    for (size_t axis = 0; axis < info.rank; axis++)
        length += snprintf(shape + length, 32, "%s%zu", axis ? ", " : "", (size_t)info.shape[axis]);
    snprintf(shape + length, 2, "]");
    assert_string_equal(shape, strsep(&line, "\t"));
    assert_int_equal(strcasecmp(sw_dtype_name(info.dtype), strsep(&line, "\t")), 0);
    size_t count = strtoull(line, &line, 10);
    assert_int_equal(info.bytes * 8, count * sw_dtype_bits(info.dtype));

    blob data = array_named(info.name);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += element(info.dtype, data.bytes, i);
    free(data.bytes);
    double listed = strtod(line, NULL);
    AT_MOST(fabs(sum - listed), 1e-10 * fabs(listed));
}

static void expect_listed_tensors(const char *listing) {
    blob text = read_file(listing);
    char *rest = strchr((char *)text.bytes, '\n') + 1;
    size_t count = 0;
    while (rest && *rest)
        expect_listed_tensor(count++, strsep(&rest, "\n"));
    assert_int_equal(opened_info().objects, count);
    free(text.bytes);
}

TEST(every_file_gives_its_listed_values_or_is_refused) {
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *name = files.gl_pathv[i];
        char listing[PATH_MAX];
        snprintf(listing, sizeof listing, "%.*s.tensors.tsv", (int)strlen(name) - 5, name);
        print_message("%s\n", strrchr(name, '/') + 1);
        if (access(listing, F_OK) != 0) {
            FAILS(try_open(name), SW_ERROR_CORRUPT, "parallel strategy file");
            expect_message(name);
            continue;
        }
        OK(try_open(name));
        expect_listed_tensors(listing);
        OK(sw_checkpoint_convert(context, name, path, NULL));
        OK(try_open(path));
        expect_listed_tensors(listing);
    }
}

int main(void) {
    const char *data = getenv("STEPWELL_TEST_DATA");
    if (!data || !*data) {
        puts("Skipped: set STEPWELL_TEST_DATA to a folder with MindSpore's checkpoints in ckpt/.");
        return 77;
    }
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/ckpt/*.ckpt", data);
    if (glob(pattern, 0, NULL, &files) != 0) {
        fprintf(stderr, "No file matches %s\n", pattern);
        return 1;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_file_gives_its_listed_values_or_is_refused),
    };
    int failures = cmocka_run_group_tests(tests, enter_scene, leave_scene);
    globfree(&files);
    return failures;
}
