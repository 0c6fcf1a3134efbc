/* What a tensor holds, what moving it costs, and which arguments are refused. */
#include "support/patterns.h"

static sw_context *context;

static int open_tiny(void **state) {
    (void)state;
    context = open_context(TINY, GIB);
    return 0;
}

static int close_tiny(void **state) {
    (void)state;
    close_context(context);
    return 0;
}

static void expect_round_trip(sw_tensor *tensor) {
    expect_tensor(tensor, 0);
    fill_tensor(tensor, 7);
    OK(sw_tensor_offload(tensor, SW_TIER_DISK));
    assert_int_equal(tensor_info(tensor).host_bytes, 0);
    expect_tensor(tensor, 7);
    sw_tensor_close(tensor);
}

TEST(every_type_keeps_its_shape_and_bits) {
    static const uint64_t shape[] = {4, 0, 3, 8};
    static const struct {
        size_t first, rank, elements;
    } cases[] = {{0, 0, 1}, {0, 3, 0}, {2, 2, 24}};
    for (sw_dtype dtype = 0; sw_dtype_name(dtype); dtype++) {
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            sw_tensor *tensor = NULL;
            const uint64_t *lengths = shape + cases[i].first;
            OK(sw_tensor_create(context, dtype, cases[i].rank, lengths, NULL, &tensor));
            sw_tensor_info info = tensor_info(tensor);
            assert_int_equal(info.dtype, dtype);
            assert_int_equal(info.rank, cases[i].rank);
            assert_memory_equal(info.shape, lengths, info.rank * sizeof *lengths);
            assert_int_equal(info.bytes, (cases[i].elements * sw_dtype_bits(dtype) + 7) / 8);
            OK(use_range(tensor, 0, info.bytes, SW_ACCESS_WRITE));
            expect_round_trip(tensor);
        }
    }
}

TEST(sizes_around_a_chunk_and_beyond_the_budget_come_back) {
    static const uint64_t sizes[] = {1,     511,       4097,      CHUNK - 1,
                                     CHUNK, CHUNK + 1, 5 * CHUNK, 9 * TINY + 3};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        expect_round_trip(open_tensor(context, sizes[i], SW_ROLE_OTHER, 0));
}

TEST(chunks_of_several_huge_pages_come_back) {
    sw_context *wide =
        open_context_with((setup){.host = 128 * MIB, .disk = GIB, .block_size = MIB});
    /* It leaves the others little room. Each of them ends in three quarters of a chunk. */
    sw_tensor *crowd = open_tensor(wide, 92 * MIB, SW_ROLE_OTHER, 0);
    void *data;
    OK(sw_tensor_acquire(crowd, 0, 92 * MIB, SW_ACCESS_READ, &data));
    sw_tensor *tensors[5];
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        tensors[i] = open_tensor(wide, 7 * MIB, SW_ROLE_OTHER, 1 + i);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        expect_tensor(tensors[i], 1 + i);
    AT_LEAST(context_stats(wide).bytes_read, 7 * MIB);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        sw_tensor_close(tensors[i]);
    OK(sw_tensor_release(crowd, 0, 92 * MIB));
    sw_tensor_close(crowd);
    close_context(wide);
}

TEST(new_tensor_is_zeros_on_the_pages_of_an_old_one) {
    sw_tensor *crowd = open_tensor(context, 2 * TINY, SW_ROLE_OTHER, 1);
    sw_tensor_close(open_tensor(context, 8 * CHUNK, SW_ROLE_ACTIVATION, 2));
    sw_tensor *fresh = open_tensor(context, 8 * CHUNK, SW_ROLE_ACTIVATION, 0);
    OK(write_pattern(fresh, CHUNK + 5, 10, 0));
    expect_tensor(fresh, 0);
    sw_tensor_close(fresh);
    sw_tensor_close(crowd);
}

TEST(clean_copy_is_never_written_twice) {
    const uint64_t bytes = 3 * TINY;
    sw_tensor *tensor = open_tensor(context, bytes, SW_ROLE_OTHER, 0);
    expect_tensor(tensor, 0);
    assert_int_equal(tensor_info(tensor).bytes_written, 0);
    fill_tensor(tensor, 1);
    for (int pass = 0; pass < 3; pass++) {
        expect_tensor(tensor, 1);
        OK(use_range(tensor, 0, 4 * CHUNK, SW_ACCESS_READ));
        OK(sw_tensor_offload(tensor, SW_TIER_DISK));
        assert_int_equal(tensor_info(tensor).bytes_written, bytes);
    }
    OK(write_pattern(tensor, 5 * CHUNK + 1, 1, 1));
    OK(sw_tensor_offload(tensor, SW_TIER_DISK));
    assert_int_equal(tensor_info(tensor).bytes_written, bytes + CHUNK);
    sw_tensor_close(tensor);
}

TEST(overwriting_reads_only_the_chunks_that_it_cuts) {
    sw_tensor *tensor = open_tensor(context, 8 * CHUNK - 5, SW_ROLE_OTHER, 1);
    OK(sw_tensor_offload(tensor, SW_TIER_DISK));
    OK(write_pattern(tensor, CHUNK - 1, 3 * CHUNK + 1, 1));
    OK(use_range(tensor, 4 * CHUNK, 4 * CHUNK - 5, SW_ACCESS_OVERWRITE));
    assert_int_equal(tensor_info(tensor).bytes_read, CHUNK);
    sw_tensor_close(tensor);
}

TEST(prefetch_and_offload_move_the_bytes) {
    sw_tensor *tensor = open_tensor(context, 8 * CHUNK, SW_ROLE_OTHER, 1);
    OK(sw_tensor_offload(tensor, SW_TIER_DISK));
    assert_int_equal(tensor_info(tensor).tier, SW_TIER_DISK);
    OK(sw_tensor_prefetch(tensor, CHUNK, 2 * CHUNK));
    await_host_bytes(tensor, 2 * CHUNK);
    OK(sw_tensor_offload(tensor, SW_TIER_CPU));
    assert_int_equal(tensor_info(tensor).tier, SW_TIER_CPU);
    expect_tensor(tensor, 1);
    assert_int_equal(tensor_info(tensor).bytes_read, 8 * CHUNK);
    sw_tensor_close(tensor);
}

TEST(range_is_released_only_as_it_was_acquired) {
    sw_tensor *tensor = open_tensor(context, 4 * CHUNK, SW_ROLE_OTHER, 1);
    void *data;
    OK(sw_tensor_acquire(tensor, 0, 2 * CHUNK, SW_ACCESS_READ, &data));
    assert_int_equal((uintptr_t)data % 4096, 0);
    FAILS(sw_tensor_release(tensor, 0, CHUNK), SW_ERROR_ARGUMENT, "not acquired");
    FAILS(sw_tensor_release(tensor, 0, 0), SW_ERROR_ARGUMENT, "not acquired");
    OK(sw_tensor_release(tensor, 0, 2 * CHUNK));
    FAILS(sw_tensor_release(tensor, 0, 2 * CHUNK), SW_ERROR_ARGUMENT, "not acquired");
    sw_tensor_close(tensor);
}

TEST(copy_within_a_tensor_must_not_overlap) {
    sw_tensor *tensor = open_tensor(context, 4 * CHUNK, SW_ROLE_OTHER, 1);
    void *data;
    OK(sw_tensor_acquire(tensor, 0, 4 * CHUNK, SW_ACCESS_WRITE, &data));
    FAILS(sw_tensor_write(tensor, 1, 2 * CHUNK, data), SW_ERROR_ARGUMENT, "overlaps");
    OK(sw_tensor_write(tensor, 0, 4 * CHUNK, data));
    expect_tensor(tensor, 1);
    OK(sw_tensor_write(tensor, 2 * CHUNK, 2 * CHUNK, data));
    assert_true(is_pattern(1, 0, 2 * CHUNK, (char *)data + 2 * CHUNK));
    OK(sw_tensor_release(tensor, 0, 4 * CHUNK));
    sw_tensor_close(tensor);
}

TEST(bad_arguments_are_refused) {
    const uint64_t huge[] = {UINT64_C(1) << 40, UINT64_C(1) << 40};
    sw_tensor *tensor;
    FAILS(try_tensor(NULL, 1, SW_ROLE_OTHER, &tensor), SW_ERROR_ARGUMENT, "context");
    FAILS(try_tensor(context, 1, SW_ROLE_OTHER, NULL), SW_ERROR_ARGUMENT, "tensor");
    FAILS(try_tensor(context, 1, (sw_role)5, &tensor), SW_ERROR_ARGUMENT, "role");
    FAILS(try_tensor(context, UINT64_C(1) << 56, 0, &tensor), SW_ERROR_BUDGET, "offload_cpu_size");
    FAILS(sw_tensor_create(context, (sw_dtype)99, 1, huge, NULL, &tensor), SW_ERROR_ARGUMENT,
          "dtype");
    FAILS(sw_tensor_create(context, SW_INT8, 2, huge, NULL, &tensor), SW_ERROR_ARGUMENT, "shape");
    FAILS(sw_tensor_create(context, SW_INT8, 1, NULL, NULL, &tensor), SW_ERROR_ARGUMENT, "shape");

    tensor = open_tensor(context, 100, SW_ROLE_OTHER, 1);
    char byte = 0;
    FAILS(sw_tensor_read(NULL, 0, 1, &byte), SW_ERROR_ARGUMENT, "NULL");
    FAILS(sw_tensor_read(tensor, 100, 1, &byte), SW_ERROR_ARGUMENT, "pass the end");
    FAILS(sw_tensor_write(tensor, 2, SIZE_MAX, &byte), SW_ERROR_ARGUMENT, "pass the end");
    FAILS(sw_tensor_write(tensor, 0, 1, NULL), SW_ERROR_ARGUMENT, "NULL");
    FAILS(sw_tensor_prefetch(tensor, 101, 0), SW_ERROR_ARGUMENT, "pass the end");
    FAILS(use_range(tensor, 0, 1, (sw_access)3), SW_ERROR_ARGUMENT, "access");
    FAILS(sw_tensor_acquire(tensor, 0, 1, SW_ACCESS_READ, NULL), SW_ERROR_ARGUMENT, "NULL");
    FAILS(sw_tensor_offload(tensor, (sw_tier)3), SW_ERROR_ARGUMENT, "tier");
    FAILS(sw_tensor_get_info(tensor, NULL), SW_ERROR_ARGUMENT, "sw_tensor_info");
    expect_tensor(tensor, 1);
    sw_tensor_close(tensor);
    sw_tensor_close(NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_keeps_its_shape_and_bits),
        cmocka_unit_test(sizes_around_a_chunk_and_beyond_the_budget_come_back),
        cmocka_unit_test(chunks_of_several_huge_pages_come_back),
        cmocka_unit_test(new_tensor_is_zeros_on_the_pages_of_an_old_one),
        cmocka_unit_test(clean_copy_is_never_written_twice),
        cmocka_unit_test(overwriting_reads_only_the_chunks_that_it_cuts),
        cmocka_unit_test(prefetch_and_offload_move_the_bytes),
        cmocka_unit_test(range_is_released_only_as_it_was_acquired),
        cmocka_unit_test(copy_within_a_tensor_must_not_overlap),
        cmocka_unit_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, open_tiny, close_tiny);
}
