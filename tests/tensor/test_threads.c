/* Threads mix all calls on tensors and tables under a tiny budget. Each changes only what is its
 * own, and so knows what it must read. */
#include <pthread.h>
#include <stdatomic.h>

#include "support/trainee.h"
#include "table/support/known.h"

enum {
    THREADS = 4,
    DIM = 64,
    ROWS = 1200,
    TRAINED = 20000,
};

#define CONSTANT_BYTES (24 * CHUNK)
#define LARGEST_RANGE (3 * CHUNK)
/* Neighbouring stripes share a chunk. */
#define STRIPE (4 * CHUNK + 1000)

typedef struct worker {
    sw_context *context;
    sw_tensor *constant; /* All read it. */
    sw_tensor *striped;  /* Each changes its stripe. */
    uint64_t start;
    uint64_t pattern;
    rng random;
    sw_adamw_parameter trainee;
    known table;
    int version;
    pthread_t thread;
} worker;

static atomic_int failures;

/* cmocka's checks are for the main thread. */
#define EXPECT(claim) expect(claim, #claim)
#define DO(call) EXPECT((call) == SW_OK)

static bool expect(bool holds, const char *claim) {
    if (!holds && failures++ == 0)
        print_error("%s is false; the last error was \"%s\"\n", claim, sw_last_error());
    return holds;
}

static void check_range(worker *w, sw_tensor *tensor, uint64_t offset, size_t size,
                        uint64_t pattern) {
    bool right = false;
    void *data;
    if (size > LARGEST_RANGE || random_below(&w->random, 2)) {
        DO(read_pattern(tensor, offset, size, pattern, &right));
    } else if (DO(sw_tensor_acquire(tensor, offset, size, SW_ACCESS_READ, &data))) {
        right = is_pattern(pattern, offset, size, data);
        DO(sw_tensor_release(tensor, offset, size));
    }
    EXPECT(right);
}

static void read_constant(worker *w) {
    uint64_t offset = random_below(&w->random, CONSTANT_BYTES);
    size_t size = smaller(CONSTANT_BYTES - offset, random_below(&w->random, 2 * LARGEST_RANGE));
    check_range(w, w->constant, offset, size, 1);
}

static void change_stripe(worker *w) {
    check_range(w, w->striped, w->start, STRIPE, w->pattern);
    w->pattern += THREADS;
    DO(write_pattern(w->striped, w->start, STRIPE / 2, w->pattern));
    uint64_t rest = w->start + STRIPE / 2;
    sw_access access = random_below(&w->random, 2) ? SW_ACCESS_WRITE : SW_ACCESS_OVERWRITE;
    void *data;
    if (DO(sw_tensor_acquire(w->striped, rest, STRIPE / 2, access, &data))) {
        make_pattern(w->pattern, rest, STRIPE / 2, data);
        DO(sw_tensor_release(w->striped, rest, STRIPE / 2));
    }
}

static void pass_through_a_new_tensor(worker *w) {
    size_t bytes = random_below(&w->random, 8 * CHUNK);
    sw_tensor *tensor;
    if (!DO(try_tensor(w->context, bytes, (sw_role)random_below(&w->random, 5), &tensor)))
        return;
    DO(write_pattern(tensor, 0, bytes, w->pattern));
    if (random_below(&w->random, 2))
        DO(sw_tensor_offload(tensor, SW_TIER_DISK));
    if (random_below(&w->random, 2))
        check_range(w, tensor, 0, bytes, w->pattern);
    DO(sw_tensor_prefetch(tensor, 0, bytes));
    sw_tensor_close(tensor);
}

static void move_what_is_shared(worker *w) {
    sw_tensor *tensor = random_below(&w->random, 2) ? w->constant : w->striped;
    sw_status status = random_below(&w->random, 2) ? sw_tensor_prefetch(tensor, CHUNK, 12 * CHUNK)
                                                   : sw_tensor_offload(tensor, SW_TIER_DISK);
    EXPECT(status == SW_OK || status == SW_ERROR_STATE);
    DO(sw_tensor_get_info(tensor, &(sw_tensor_info){.size = sizeof(sw_tensor_info)}));
    DO(sw_context_get_stats(w->context, &(sw_context_stats){.size = sizeof(sw_context_stats)}));
}

static void end_step(worker *w) {
    DO(sw_adamw_step(w->context, &w->trainee, 1));
    w->trainee.step++;
    DO(sw_context_step(w->context));
}

/* At times no thread has a table, and the tensors take all of the memory. */
static void use_table(worker *w) {
    int64_t *keys = keys_from(0, ROWS);
    int versions[ROWS];
    sw_table_options options = known_options(DIM);
    if (!w->table.table && DO(sw_table_create(w->context, &options, &w->table.table))) {
        DO(put_keys(w->table, keys, ROWS, w->version, NULL));
    } else if (DO(read_versions(w->table, keys, ROWS, versions))) {
        for (size_t i = 0; i < ROWS; i++)
            EXPECT(versions[i] == w->version);
        DO(bump_keys(w->table, keys, ROWS, NULL));
        w->version++;
        DO(sw_table_prefetch(w->table.table, keys, ROWS));
    }
    if (random_below(&w->random, 2)) {
        sw_table_close(w->table.table);
        w->table.table = NULL;
    }
    free(keys);
}

static void *work(void *argument) {
    static void (*const calls[])(worker *) = {
        read_constant,       read_constant, change_stripe, change_stripe, pass_through_a_new_tensor,
        move_what_is_shared, end_step,      use_table};
    worker *w = argument;
    for (int i = 0; i < SCALED(240) && failures == 0; i++)
        calls[random_below(&w->random, COUNT_OF(calls))](w);
    sw_table_close(w->table.table);
    return NULL;
}

static void expect_trained_as_if_alone(const sw_adamw_parameter *trainee, uint64_t seed) {
    sw_context *roomy = open_context(ROOMY, 0);
    sw_adamw_parameter alone = open_trainee(roomy, TRAINED, SW_BFLOAT16, SW_FLOAT32, seed);
    while (alone.step < trainee->step)
        step_trainees(roomy, &alone, 1);
    assert_int_equal(trainee_digest(trainee), trainee_digest(&alone));
    close_trainee(&alone);
    close_context(roomy);
}

static void mix_calls(const char *offload_param) {
    /* Just under the budget at which chunks double. */
    const setup where = {.host = 2 * MIB - 4 * KIB, .disk = GIB, .threads = 2};
    sw_context *context = open_context_setting(where, "offload_param", offload_param);
    sw_tensor *constant = open_tensor(context, CONSTANT_BYTES, SW_ROLE_PARAMETER, 1);
    sw_tensor *striped = open_tensor(context, THREADS * STRIPE, SW_ROLE_PARAMETER, 0);
    worker workers[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (worker){context, constant, striped, i * STRIPE, 2 + i, .table.dim = DIM};
        workers[i].random.state = scramble(THREADS * chosen_seed() + i);
        workers[i].trainee = open_trainee(context, TRAINED, SW_BFLOAT16, SW_FLOAT32, i);
        OK(write_pattern(striped, i * STRIPE, STRIPE, workers[i].pattern));
    }
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    assert_int_equal(failures, 0);
    for (size_t i = 0; i < THREADS; i++) {
        expect_trained_as_if_alone(&workers[i].trainee, i);
        close_trainee(&workers[i].trainee);
    }
    sw_tensor_close(striped);
    sw_tensor_close(constant);
    assert_int_equal(context_stats(context).disk_bytes, 0);
    close_context(context);
}

TEST(threads_mix_all_calls) {
    mix_calls("");
}

TEST(threads_mix_all_calls_on_tensors_that_rest_on_disk) {
    mix_calls("disk");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_mix_all_calls),
        cmocka_unit_test(threads_mix_all_calls_on_tensors_that_rest_on_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
