/* Whatever fails around a device, the call says why, and no byte that it gives is wrong. The linker
 * sends the library's writes and its requests for memory through wrappers. */
#include <errno.h>

#include "base/os_file.h"
#include "support/spy.h"
#include "support/trainee.h"
#include "table/support/known.h"
#include "table/support/process.h"
#include "table/support/shortage.h"

#define SIZE (6 * CHUNK + 100)

static const setup ample = {.host = 64 * MIB, .disk = GIB};
static const setup tight = {.host = TINY, .disk = GIB, .engine = "threads"};
static queue *const q = &queues[1];

static fault writing = {.error = ENOSPC};

WRAPPED(sw_os_file_write);

int64_t __wrap_sw_os_file_write(int descriptor, const void *buffer, size_t size, uint64_t offset) {
    return strikes(&writing) ? -writing.error
                             : __real_sw_os_file_write(descriptor, buffer, size, offset);
}

static void close_all(sw_tensor **tensors, size_t count) {
    for (size_t i = 0; i < count; i++)
        sw_tensor_close(tensors[i]);
}

/* Arguments */

static void expect_all_refused(sw_context *context, sw_adamw_parameter one, sw_status status,
                               const char *words) {
    sw_tensor *tensor = one.values;
    void *data;
    FAILS(sw_tensor_acquire_on_device(tensor, 0, 4, SW_ACCESS_READ, NULL, &data), status, words);
    FAILS(sw_tensor_release_on_device(tensor, 0, 4, NULL), status, words);
    FAILS(sw_tensor_read_to_device(tensor, 0, 4, NULL, q->scratch), status, words);
    FAILS(sw_tensor_write_from_device(tensor, 0, 4, q->scratch, NULL), status, words);
    FAILS(sw_tensor_prefetch_on_device(tensor, 0, 4), status, words);
    FAILS(sw_tensor_offload(tensor, SW_TIER_DEVICE), status, words);
    one.gradient = NULL;
    one.gradient_data = q->scratch;
    one.gradient_dtype = SW_FLOAT32;
    one.data_on_device = true;
    FAILS(sw_adamw_step(context, &one, 1), status, words);
}

TEST(a_context_without_a_device_says_so) {
    sw_context *context = open_context_with(ample);
    sw_adamw_parameter one = open_trainee(context, 100, SW_FLOAT32, SW_FLOAT32, 1);
    expect_all_refused(context, one, SW_ERROR_ARGUMENT, "no device");
    close_trainee(&one);
    close_context(context);
}

TEST(a_forked_child_is_refused_and_harms_nothing) {
    sw_context *context = open_context_on_device(ample, MIB, NULL, NULL);
    sw_adamw_parameter one = open_trainee(context, CHUNK, SW_FLOAT32, SW_FLOAT32, 1);
    OK(use_all_on_device(q, one.values, SW_ACCESS_OVERWRITE, 0, 1));
    OK(sw_tensor_prefetch_on_device(one.gradient, 0, CHUNK));
    pid_t child = start_child();
    if (child == 0) {
        expect_all_refused(context, one, SW_ERROR_STATE, "fork");
        close_trainee(&one);
        sw_context_close(context);
        _exit(0);
    }
    expect_child_succeeds(child);
    expect_tensor(one.values, 1);
    close_trainee(&one);
    close_context_on_device(context);
}

TEST(bad_arguments_are_refused) {
    sw_context *context = open_context_on_device(ample, MIB, NULL, NULL);
    sw_tensor *tensor = open_tensor(context, 100, SW_ROLE_OTHER, 1);
    void *data = &data;
    FAILS(sw_tensor_acquire_on_device(NULL, 0, 1, SW_ACCESS_READ, NULL, &data), SW_ERROR_ARGUMENT,
          "NULL");
    assert_null(data);
    FAILS(sw_tensor_acquire_on_device(tensor, 1, 100, SW_ACCESS_READ, NULL, &data),
          SW_ERROR_ARGUMENT, "pass the end");
    FAILS(sw_tensor_acquire_on_device(tensor, 0, 1, (sw_access)3, NULL, &data), SW_ERROR_ARGUMENT,
          "access");
    FAILS(sw_tensor_acquire_on_device(tensor, 0, 1, SW_ACCESS_READ, NULL, NULL), SW_ERROR_ARGUMENT,
          "data");
    FAILS(sw_tensor_read_to_device(tensor, 0, 1, NULL, NULL), SW_ERROR_ARGUMENT, "data");
    FAILS(sw_tensor_write_from_device(tensor, UINT64_MAX, 2, q->scratch, NULL), SW_ERROR_ARGUMENT,
          "pass the end");
    FAILS(sw_tensor_prefetch_on_device(tensor, 101, 0), SW_ERROR_ARGUMENT, "pass the end");
    OK(sw_tensor_acquire(tensor, 0, 10, SW_ACCESS_READ, &data));
    FAILS(sw_tensor_release_on_device(tensor, 0, 10, NULL), SW_ERROR_ARGUMENT, "not acquired");
    OK(sw_tensor_release(tensor, 0, 10));
    expect_tensor(tensor, 1);
    sw_tensor_close(tensor);
    close_context_on_device(context);
}

/* Budgets */

/* Uses tensors of many sizes, and then acquires some at once. Gives the budget that a refusal has
 * named, and how many it had acquired by then. */
static uint64_t acquire_many(uint64_t budget, uint64_t seed, size_t *count) {
    sw_context *context = open_context_on_device(ample, budget, NULL, NULL);
    rng random = {scramble(1000 * chosen_seed() + seed)};
    sw_tensor *tensors[16];
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        tensors[i] = open_tensor(
            context, 1 + random_below(&random, MIB >> random_below(&random, 8)), SW_ROLE_OTHER, 0);
        (void)sw_tensor_offload(tensors[i], SW_TIER_DEVICE);
    }
    size_t held = 0;
    uint64_t named = 0;
    while (held < *count && named == 0) {
        void *data;
        sw_status status = sw_tensor_acquire_on_device(
            tensors[held], 0, tensor_info(tensors[held]).bytes, SW_ACCESS_OVERWRITE, NULL, &data);
        held += status == SW_OK;
        if (status != SW_OK) {
            FAILS(status, SW_ERROR_BUDGET, "set device_mem_size");
            named = size_after("at least ");
        }
    }
    *count = held;
    while (held-- > 0)
        OK(sw_tensor_release_on_device(tensors[held], 0, tensor_info(tensors[held]).bytes, NULL));
    close_all(tensors, COUNT_OF(tensors));
    close_context_on_device(context);
    return named;
}

TEST(a_spent_budget_names_one_that_suffices) {
    size_t refusals = 0;
    for (uint64_t seed = 0; seed < 12; seed++) {
        size_t count = 16;
        uint64_t named = acquire_many((200 + 70 * seed) * KIB, seed, &count);
        if (named == 0)
            continue;
        refusals++;
        count++;
        assert_int_equal(acquire_many(named, seed, &count), 0);
    }
    AT_LEAST(refusals, 6);
}

TEST(a_tensor_beyond_the_budget_is_used_in_ranges) {
    uint64_t budget = 8 * CHUNK;
    for (int attempt = 0; attempt < 2; attempt++) {
        sw_context *context = open_context_on_device(tight, budget, NULL, NULL);
        sw_tensor *tensor = open_tensor(context, 2 * MIB, SW_ROLE_OTHER, 1);
        for (uint64_t at = 0; at < 2 * MIB; at += 50000)
            OK(use_on_device(q, tensor, at, smaller(50000, 2 * MIB - at), SW_ACCESS_WRITE, 1, 2));
        void *data;
        OK(sw_tensor_acquire_on_device(tensor, 0, 100, SW_ACCESS_READ, NULL, &data));
        sw_status status = use_on_device(q, tensor, 50, 2 * CHUNK, SW_ACCESS_READ, 2, 0);
        FAILS(status, attempt ? SW_OK : SW_ERROR_BUDGET, attempt ? "" : "release the other range");
        budget = size_after("at least ");
        OK(sw_tensor_release_on_device(tensor, 0, 100, NULL));
        expect_tensor(tensor, 2);
        sw_tensor_close(tensor);
        close_context_on_device(context);
    }
}

TEST(a_device_with_less_than_the_budget_serves_as_far_as_it_can) {
    sw_context *context = spy_on(open_context_on_device(ample, 64 * MIB, "auto_offload", "false"));
    spy.free_bytes = 5 * SIZE / 2;
    sw_tensor *tensors[6];
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        tensors[i] = open_tensor(context, SIZE, SW_ROLE_OTHER, 1);
    sw_tensor *large = open_tensor(context, 2 * SIZE, SW_ROLE_OTHER, 1);
    sw_tensor *huge = open_tensor(context, 3 * SIZE, SW_ROLE_OTHER, 1);
    for (uint64_t step = 1; step < 4; step++) {
        for (size_t i = 0; i < COUNT_OF(tensors); i++)
            OK(use_all_on_device(q, tensors[i], SW_ACCESS_WRITE, step, step + 1));
        OK(use_all_on_device(q, large, SW_ACCESS_WRITE, step, step + 1));
        FAILS(sw_tensor_offload(huge, SW_TIER_DEVICE), SW_ERROR_SYSTEM, "free some of its memory");
        assert_int_equal(tensor_info(large).tier, SW_TIER_DEVICE);
        OK(sw_tensor_read_to_device(huge, 0, 3 * SIZE, q->stream, q->scratch));
        OK(sw_context_step(context));
    }
    spy.free_bytes = UINT64_MAX;
    OK(use_all_on_device(q, huge, SW_ACCESS_READ, 1, 0));
    close_all(tensors, COUNT_OF(tensors));
    sw_tensor_close(large);
    sw_tensor_close(huge);
    close_context_on_device(context);
}

/* A full disk */

TEST(with_the_disk_full_what_is_on_the_device_stays_and_can_be_read) {
    sw_context *context = open_context_on_device(tight, MIB, NULL, NULL);
    sw_tensor *tensors[16];
    size_t changed = 0;
    sw_status status = SW_OK;
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        tensors[i] = open_tensor(context, SIZE, SW_ROLE_OTHER, 0);
    arm(&writing, 0, FOREVER);
    while (changed < COUNT_OF(tensors) &&
           (status = use_all_on_device(q, tensors[changed], SW_ACCESS_OVERWRITE, 0, 1 + changed)) ==
               SW_OK)
        changed++;
    FAILS(status, SW_ERROR_IO, "free some space");
    AT_LEAST(changed, 5);
    OK(sw_context_step(context));
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        expect_tensor(tensors[i], i < changed ? 1 + i : 0);
        OK(sw_tensor_read_to_device(tensors[i], 0, SIZE, q->stream, q->scratch));
    }
    heal(&writing);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        OK(use_all_on_device(q, tensors[i], SW_ACCESS_WRITE, i < changed ? 1 + i : 0, 50 + i));
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        expect_tensor(tensors[i], 50 + i);
    close_all(tensors, COUNT_OF(tensors));
    close_context_on_device(context);
}

TEST(a_table_that_tensors_cannot_make_way_for_blames_the_full_disk_and_reads_on_the_host) {
    setup where = tight;
    where.host = 3 * MIB / 2;
    sw_context *context = open_context_on_device(where, MIB, NULL, NULL);
    known t = open_known(context, 8);
    put_range(t, 0, 10, 3);
    sw_tensor *tensors[80];
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        tensors[i] = open_tensor(context, CHUNK, SW_ROLE_OTHER, 0);
    arm(&writing, 0, FOREVER);
    sw_status status = SW_OK;
    for (size_t i = 0; i < COUNT_OF(tensors) && status == SW_OK; i++)
        status = use_all_on_device(q, tensors[i], SW_ACCESS_OVERWRITE, 0, 1);
    FAILS(status, SW_ERROR_IO, "free some space");

    int64_t key = key_at(0);
    FAILS(sw_table_get_on_device(t.table, &key, 1, false, q->stream, (float *)q->scratch),
          SW_ERROR_IO, "free some space");
    expect_range(t, 0, 10, 3);
    heal(&writing);
    OK(sw_table_get_on_device(t.table, &key, 1, false, q->stream, (float *)q->scratch));
    sw_table_close(t.table);
    close_all(tensors, COUNT_OF(tensors));
    close_context_on_device(context);
}

/* The values are the caller's, and the gradient is newest on the device. */
static uint64_t digest_after_update(int failing_write, bool *struck) {
    const size_t count = 120000;
    sw_context *context = open_context_on_device(tight, 2 * MIB, NULL, NULL);
    sw_adamw_parameter one = open_trainee(context, count, SW_FLOAT32, SW_FLOAT32, 1);
    sw_adamw_parameter given = one;
    OK(sw_tensor_read_to_device(one.gradient, 0, 4 * count, q->stream, q->scratch));
    OK(sw_tensor_write_from_device(one.gradient, 0, 4 * count, q->scratch, q->stream));
    OK(sw_tensor_read_to_device(one.values, 0, 4 * count, q->stream, q->scratch));
    given.values = NULL;
    given.values_data = q->scratch;
    given.values_dtype = SW_FLOAT32;
    given.data_on_device = true;
    given.stream = q->stream;
    arm(&writing, failing_write, FOREVER);
    sw_status status = sw_adamw_step(context, &given, 1);
    heal(&writing);
    *struck = status != SW_OK && given.done > 0;
    if (status != SW_OK) {
        FAILS(status, SW_ERROR_IO, "free some space");
        AT_MOST(given.done, count - 1);
        OK(sw_adamw_step(context, &given, 1));
    }
    OK(sw_tensor_write_from_device(one.values, 0, 4 * count, q->scratch, q->stream));
    uint64_t digest = trainee_digest(&one);
    close_trainee(&one);
    close_context_on_device(context);
    return digest;
}

TEST(an_update_that_the_disk_has_stopped_is_finished_by_the_same_call) {
    bool struck;
    size_t midway = 0;
    uint64_t wanted = digest_after_update(FOREVER, &struck);
    for (int write = 0; write < 8; write += 2) {
        assert_int_equal(digest_after_update(write, &struck), wanted);
        midway += struck;
    }
    AT_LEAST(midway, 1);
}

/* Faults of the device */

TEST(a_copy_that_fails_loses_nothing) {
    sw_context *context = spy_on(open_context_on_device(tight, 3 * SIZE / 2, NULL, NULL));
    sw_tensor *first = open_tensor(context, SIZE, SW_ROLE_OTHER, 1);
    sw_tensor *second = open_tensor(context, SIZE, SW_ROLE_OTHER, 2);
    arm(&spy.copying, 2, FOREVER);
    FAILS(use_all_on_device(q, first, SW_ACCESS_WRITE, 1, 3), SW_ERROR_DEVICE, "fault");
    expect_tensor(first, 1);
    heal(&spy.copying);
    OK(use_all_on_device(q, first, SW_ACCESS_WRITE, 1, 3));

    bool right;
    arm(&spy.copying, 2, FOREVER);
    FAILS(use_range(first, 0, SIZE, SW_ACCESS_READ), SW_ERROR_DEVICE, "fault");
    FAILS(read_pattern(first, 0, SIZE, 3, &right), SW_ERROR_DEVICE, "fault");
    FAILS(write_pattern(first, 0, SIZE, 4), SW_ERROR_DEVICE, "fault");
    FAILS(use_all_on_device(q, second, SW_ACCESS_READ, 2, 0), SW_ERROR_DEVICE, "fault");
    heal(&spy.copying);
    OK(use_all_on_device(q, second, SW_ACCESS_READ, 2, 0));
    expect_tensor(first, 3);
    sw_tensor_close(first);
    sw_tensor_close(second);
    close_context_on_device(context);
}

static bool went_through(sw_status status) {
    FAILS(status, status == SW_OK ? SW_OK : SW_ERROR_DEVICE, status == SW_OK ? "" : "fault");
    return status == SW_OK;
}

/* Tells whether the run got as far as the fault, which lasts. */
static bool run_with_fault_at(int call) {
    sw_context *context = spy_on(open_context_on_device(ample, 5 * SIZE / 2, NULL, NULL));
    sw_tensor *constant = open_tensor(context, SIZE, SW_ROLE_PARAMETER, 1);
    sw_adamw_parameter one = open_trainee(context, SIZE / 4, SW_FLOAT32, SW_FLOAT32, 1);
    arm(&spy.anything, call, FOREVER);
    for (uint64_t step = 1; step < 3; step++) {
        went_through(use_all_on_device(q, constant, SW_ACCESS_READ, 1, 0));
        went_through(sw_tensor_read_to_device(one.values, 0, SIZE, q->stream, q->scratch));
        bool right = true;
        if (went_through(use_all_on_device(q, one.gradient, SW_ACCESS_OVERWRITE, 0, step)) &&
            went_through(read_pattern(one.gradient, 0, SIZE, step, &right)))
            assert_true(right);
        one.done = 0;
        went_through(sw_adamw_step(context, &one, 1));
        OK(sw_context_step(context));
    }
    bool struck = spy.anything.length < FOREVER;
    expect_tensor(constant, 1);
    finish_queues();
    sw_tensor_close(constant);
    close_trainee(&one);
    close_context_on_device(context);
    return struck;
}

TEST(after_a_fault_at_any_call_unchanged_tensors_can_be_read_and_all_closes) {
    int call = 0;
    while (run_with_fault_at(call))
        call += SANITIZED ? 3 : 1;
    AT_LEAST(call, 40);
}

TEST(a_shortage_of_memory_or_threads_loses_nothing) {
    bool struck = true;
    int request = 0;
    for (; struck; request++) {
        sw_context *context = open_context_on_device(ample, MIB, "enable_pinned_mem", "false");
        sw_tensor *tensor = open_tensor(context, SIZE, SW_ROLE_OTHER, 1);
        arm(&shortage, request, FOREVER);
        PERSIST(use_all_on_device(q, tensor, SW_ACCESS_WRITE, 1, 2));
        struck = shortage.length < FOREVER;
        heal(&shortage);
        expect_tensor(tensor, 2);
        sw_tensor_close(tensor);
        close_context_on_device(context);
    }
    AT_LEAST(request, 8);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_context_without_a_device_says_so),
        cmocka_unit_test(a_forked_child_is_refused_and_harms_nothing),
        cmocka_unit_test(bad_arguments_are_refused),
        cmocka_unit_test(a_spent_budget_names_one_that_suffices),
        cmocka_unit_test(a_tensor_beyond_the_budget_is_used_in_ranges),
        cmocka_unit_test(a_device_with_less_than_the_budget_serves_as_far_as_it_can),
        cmocka_unit_test(with_the_disk_full_what_is_on_the_device_stays_and_can_be_read),
        cmocka_unit_test(
            a_table_that_tensors_cannot_make_way_for_blames_the_full_disk_and_reads_on_the_host),
        cmocka_unit_test(an_update_that_the_disk_has_stopped_is_finished_by_the_same_call),
        cmocka_unit_test(a_copy_that_fails_loses_nothing),
        cmocka_unit_test(after_a_fault_at_any_call_unchanged_tensors_can_be_read_and_all_closes),
        cmocka_unit_test(a_shortage_of_memory_or_threads_loses_nothing),
    };
    open_accelerator(argc, argv);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return failures;
}
