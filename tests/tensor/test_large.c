/* Tensors past 2^31 and 2^32 bytes. Filling them takes 5 GiB each of memory and disk, so that is
 * done only where STEPWELL_TEST_LARGE is set. */
#include <math.h>

#include "support/patterns.h"

static const uint64_t sizes[] = {2 * GIB + 4096, 4 * GIB + 3 * MIB + 1};

static void need_large(void) {
    if (!getenv("STEPWELL_TEST_LARGE"))
        skip();
}

static void expect_part(sw_tensor *tensor, uint64_t offset, size_t size, uint64_t pattern) {
    bool right = false;
    OK(read_pattern(tensor, offset, size, pattern, &right));
    assert_true(right);
    void *data;
    OK(sw_tensor_acquire(tensor, offset, size, SW_ACCESS_READ, &data));
    assert_true(is_pattern(pattern, offset, size, data));
    OK(sw_tensor_release(tensor, offset, size));
}

/* An offset that was cut to 31 or 32 bits would land at the start. */
TEST(ranges_across_two_and_four_gib_come_back_from_disk) {
    sw_context *context = open_context(32 * MIB, 5 * GIB);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        sw_tensor *tensor = open_tensor(context, sizes[i], SW_ROLE_OTHER, 0);
        assert_int_equal(tensor_info(tensor).bytes, sizes[i]);
        uint64_t start = (2 * GIB << i) - MIB - 3;
        OK(write_pattern(tensor, start, sizes[i] - start, 1));
        OK(sw_tensor_offload(tensor, SW_TIER_DISK));
        expect_part(tensor, start, sizes[i] - start, 1);
        expect_part(tensor, 0, 4 * MIB, 0);
        AT_LEAST(tensor_info(tensor).bytes_read, sizes[i] - start);
        sw_tensor_close(tensor);
    }
    close_context(context);
}

/* It resumes just before the mark. A first step without decay moves a weight by the rate. */
TEST(adamw_passes_two_to_the_32_elements) {
    const uint64_t count = (UINT64_C(1) << 32) + 2;
    sw_context *context = open_context(256 * MIB, 80 * GIB);
    sw_adamw_parameter trainee = {.size = sizeof trainee, .step = 1, .done = count - 4};
    sw_tensor **parts[] = {&trainee.values, &trainee.gradient, &trainee.exp_avg,
                           &trainee.exp_avg_sq};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        OK(sw_tensor_create(context, SW_FLOAT32, 1, &count, NULL, parts[i]));
    const float gradient[] = {1, 1, -1, 0, -1};
    const float wanted[] = {0, -0.001F, 0.001F, 0, 0.001F};
    float values[COUNT_OF(wanted)];
    uint64_t offset = count * sizeof(float) - sizeof values;
    OK(sw_tensor_write(trainee.gradient, offset, sizeof gradient, gradient));
    OK(sw_adamw_step(context, &trainee, 1));
    assert_int_equal(trainee.done, 0);
    OK(sw_tensor_read(trainee.values, offset, sizeof values, values));
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        AT_MOST(fabsf(values[i] - wanted[i]), 1e-8F);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        sw_tensor_close(*parts[i]);
    close_context(context);
}

TEST(tensors_past_two_and_four_gib_come_back_from_disk) {
    need_large();
    sw_context *context = open_context(256 * MIB, 5 * GIB);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        sw_tensor *tensor = open_tensor(context, sizes[i], SW_ROLE_OTHER, 1);
        OK(sw_tensor_offload(tensor, SW_TIER_DISK));
        expect_tensor(tensor, 1);
        sw_tensor_close(tensor);
    }
    close_context(context);
}

TEST(one_range_may_pass_four_gib) {
    need_large();
    const size_t bytes = sizes[1];
    sw_context *context = open_context(5 * GIB, 5 * GIB);
    sw_tensor *tensor = open_tensor(context, bytes, SW_ROLE_OTHER, 0);
    void *data;
    OK(sw_tensor_acquire(tensor, 0, bytes, SW_ACCESS_OVERWRITE, &data));
    make_pattern(1, 0, bytes, data);
    OK(sw_tensor_release(tensor, 0, bytes));
    OK(sw_tensor_offload(tensor, SW_TIER_DISK));
    OK(sw_tensor_acquire(tensor, 1, bytes - 1, SW_ACCESS_READ, &data));
    assert_true(is_pattern(1, 1, bytes - 1, data));
    OK(sw_tensor_release(tensor, 1, bytes - 1));
    sw_tensor_close(tensor);
    close_context(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_across_two_and_four_gib_come_back_from_disk),
        cmocka_unit_test(adamw_passes_two_to_the_32_elements),
        cmocka_unit_test(tensors_past_two_and_four_gib_come_back_from_disk),
        cmocka_unit_test(one_range_may_pass_four_gib),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
