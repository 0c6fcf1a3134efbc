/* Threads, each with a stream, mix calls on the host and the device under tiny budgets. Each
 * changes only what is its own, and so knows what it must read. */
#include <pthread.h>
#include <stdatomic.h>

#include "support/queues.h"
#include "support/trainee.h"

enum {
    TRAINED = 12000,
    ROWS = 2000,
    DIM = 64,
};

#define CONSTANT_BYTES (7 * CHUNK)
#define OWN_BYTES (3 * CHUNK + 77)
/* Neighbouring stripes share a chunk. */
#define STRIPE (CHUNK + 1000)

typedef struct worker {
    sw_context *context;
    queue *q;
    sw_tensor *constant; /* All read it. */
    sw_tensor *striped;  /* Each changes its stripe on the device, and reads it anywhere. */
    uint64_t start;
    uint64_t stripe_pattern;
    sw_tensor *own;
    uint64_t own_pattern;
    sw_adamw_parameter trainee;
    known table; /* All read it, if there is one. */
    rng random;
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
                        uint64_t pattern, bool on_host) {
    bool right = true;
    if (on_host)
        DO(read_pattern(tensor, offset, size, pattern, &right));
    else
        DO(use_on_device(w->q, tensor, offset, size, SW_ACCESS_READ, pattern, 0));
    EXPECT(right);
}

static void change_own(worker *w, uint64_t how) {
    uint64_t old = w->own_pattern++;
    if (how == 0) {
        DO(write_pattern(w->own, 0, OWN_BYTES, w->own_pattern));
        return;
    }
    if (how == 1) {
        sw_tensor_close(w->own);
        DO(try_tensor(w->context, OWN_BYTES, SW_ROLE_ACTIVATION, &w->own));
        old = 0;
    }
    DO(use_all_on_device(w->q, w->own, how == 2 ? SW_ACCESS_OVERWRITE : SW_ACCESS_WRITE, old,
                         w->own_pattern));
}

/* The gradient is written back as it is, which makes it newest on the device. */
static void train(worker *w) {
    queue *q = w->q;
    DO(sw_tensor_read_to_device(w->trainee.values, 0, 4 * TRAINED, q->stream, q->scratch));
    DO(sw_tensor_read_to_device(w->trainee.gradient, 0, 4 * TRAINED, q->stream, q->scratch));
    DO(sw_tensor_write_from_device(w->trainee.gradient, 0, 4 * TRAINED, q->scratch, q->stream));
    DO(sw_adamw_step(w->context, &w->trainee, 1));
    w->trainee.step++;
}

static void call_once(worker *w) {
    uint64_t choice = random_below(&w->random, w->table.table ? 18 : 16);
    uint64_t how = random_below(&w->random, 4);
    if (choice < 3) {
        check_range(w, w->constant, how * CHUNK + 3, 2 * CHUNK, 1, choice == 0);
    } else if (choice < 5) {
        check_range(w, w->striped, w->start, STRIPE, w->stripe_pattern, how < 2);
    } else if (choice < 7) {
        w->stripe_pattern++;
        DO(use_on_device(w->q, w->striped, w->start, STRIPE, SW_ACCESS_WRITE, w->stripe_pattern - 1,
                         w->stripe_pattern));
    } else if (choice < 9) {
        check_range(w, w->own, 0, OWN_BYTES, w->own_pattern, how < 2);
    } else if (choice < 12) {
        change_own(w, how);
    } else if (choice == 12) {
        DO(sw_tensor_prefetch_on_device(how < 2 ? w->own : w->constant, 0, OWN_BYTES));
    } else if (choice == 13) {
        DO(sw_tensor_offload(w->own, how < 2 ? SW_TIER_DISK : SW_TIER_DEVICE));
    } else if (choice == 14) {
        train(w);
    } else if (choice == 15) {
        DO(sw_context_step(w->context));
    } else {
        DO(expect_rows_on_device(w->q, w->table, how * ROWS / 4, ROWS / 16, 0));
    }
}

static void *work(void *argument) {
    worker *w = argument;
    for (int call = 0; call < SCALED(600) && failures == 0; call++)
        call_once(w);
    EXPECT(finish_queue(w->q));
    return NULL;
}

static uint64_t digest_when_alone(uint64_t seed, uint64_t steps) {
    sw_context *context = open_context(ROOMY, 0);
    sw_adamw_parameter trainee = open_trainee(context, TRAINED, SW_FLOAT32, SW_FLOAT32, seed);
    while (trainee.step < steps)
        step_trainees(context, &trainee, 1);
    uint64_t digest = trainee_digest(&trainee);
    close_trainee(&trainee);
    close_context(context);
    return digest;
}

static void run_threads(const char *name, const char *value, bool has_table) {
    sw_context *context = open_context_on_device(
        (setup){.host = has_table ? 2 * TINY : TINY, .disk = GIB}, 1280 * KIB, name, value);
    sw_tensor *constant = open_tensor(context, CONSTANT_BYTES, SW_ROLE_PARAMETER, 1);
    sw_tensor *striped = open_tensor(context, QUEUES * STRIPE, SW_ROLE_ACTIVATION, 2);
    known table = {0};
    if (has_table)
        put_range(table = open_known(context, DIM), 0, ROWS, 0);
    worker workers[QUEUES];
    for (size_t i = 0; i < QUEUES; i++)
        workers[i] = (worker){
            .context = context,
            .q = &queues[i],
            .constant = constant,
            .striped = striped,
            .start = i * STRIPE,
            .stripe_pattern = 2,
            .own = open_tensor(context, OWN_BYTES, SW_ROLE_OTHER, 0),
            .trainee = open_trainee(context, TRAINED, SW_FLOAT32, SW_FLOAT32, 1 + i),
            .table = table,
            .random = {scramble(1000 * chosen_seed() + i)},
        };
    for (worker *w = workers; w < workers + QUEUES; w++)
        assert_int_equal(pthread_create(&w->thread, NULL, work, w), 0);
    for (worker *w = workers; w < workers + QUEUES; w++)
        pthread_join(w->thread, NULL);
    assert_int_equal(failures, 0);
    for (size_t i = 0; i < QUEUES; i++) {
        const sw_adamw_parameter *trainee = &workers[i].trainee;
        assert_int_equal(trainee_digest(trainee), digest_when_alone(1 + i, trainee->step));
        close_trainee(trainee);
        sw_tensor_close(workers[i].own);
    }
    sw_table_close(table.table);
    sw_tensor_close(constant);
    sw_tensor_close(striped);
    AT_LEAST(context_stats(context).bytes_read, CHUNK);
    close_context_on_device(context);
}

TEST(threads_with_their_own_streams_keep_their_bytes) {
    run_threads(NULL, NULL, false);
}

TEST(they_do_so_too_where_what_they_share_leaves_after_each_use) {
    run_threads("offload_checkpoint", "disk", false);
}

TEST(and_beside_a_table_that_takes_memory_from_them) {
    run_threads(NULL, NULL, true);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_with_their_own_streams_keep_their_bytes),
        cmocka_unit_test(they_do_so_too_where_what_they_share_leaves_after_each_use),
        cmocka_unit_test(and_beside_a_table_that_takes_memory_from_them),
    };
    open_accelerator(argc, argv);
    int status = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return status;
}
