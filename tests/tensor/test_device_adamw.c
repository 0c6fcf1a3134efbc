/* AdamW gives the CPU's bits wherever its arrays are, and leaves the new values where they were. */
#include "support/queues.h"
#include "support/trainee.h"

enum {
    STEPS = 3,
    PARAMETERS = 7,
};

typedef enum place {
    IN_TENSOR,           /* Never on the device. */
    IN_TENSOR_ON_BOTH,   /* Read there. */
    IN_TENSOR_ON_DEVICE, /* Written there. */
    IN_OWN_MEMORY,
    PLACES,
} place;

static const size_t counts[PARAMETERS] = {70001, 1, 0, 8192, 333, 40000, 17};

static sw_dtype dtype_of(size_t number) {
    static const sw_dtype dtypes[] = {SW_FLOAT32, SW_BFLOAT16, SW_FLOAT16};
    return dtypes[number % COUNT_OF(dtypes)];
}

static queue *queue_of(size_t number) {
    return &queues[1 + number % (QUEUES - 1)];
}

static void open_all(sw_context *context, sw_adamw_parameter *all) {
    for (size_t i = 0; i < PARAMETERS; i++)
        all[i] = open_trainee(context, counts[i], dtype_of(i), dtype_of(i / 2), i + 1);
}

static char *bytes_of(sw_tensor *tensor) {
    char *bytes = allocate(tensor_info(tensor).bytes);
    OK(sw_tensor_read(tensor, 0, tensor_info(tensor).bytes, bytes));
    return bytes;
}

/* Gives an array the reference's bytes, in that place. The stream is late with them. */
static void put(place where, queue *q, sw_tensor *reference, sw_tensor *tensor, char *own) {
    size_t size = tensor_info(reference).bytes;
    char *bytes = bytes_of(reference);
    void *data = own;
    if (where == IN_TENSOR || where == IN_TENSOR_ON_BOTH)
        OK(sw_tensor_write(tensor, 0, size, bytes));
    if (where == IN_TENSOR_ON_BOTH || where == IN_TENSOR_ON_DEVICE)
        OK(sw_tensor_acquire_on_device(
            tensor, 0, size, where == IN_TENSOR_ON_BOTH ? SW_ACCESS_READ : SW_ACCESS_OVERWRITE,
            q->stream, &data));
    if (where == IN_TENSOR_ON_BOTH)
        queue_expect(q, data, bytes, size);
    else if (where != IN_TENSOR)
        queue_store(q, data, bytes, size);
    if (where == IN_TENSOR_ON_BOTH || where == IN_TENSOR_ON_DEVICE)
        OK(sw_tensor_release_on_device(tensor, 0, size, q->stream));
    free(bytes);
}

static void expect_on_device(queue *q, sw_tensor *reference, sw_tensor *tensor, const char *own) {
    size_t size = tensor_info(reference).bytes;
    char *bytes = bytes_of(reference);
    if (tensor)
        OK(sw_tensor_read_to_device(tensor, 0, size, q->stream, q->scratch));
    queue_expect(q, tensor ? q->scratch : own, bytes, size);
    free(bytes);
}

typedef struct rivals {
    sw_adamw_parameter plain[PARAMETERS];
    sw_adamw_parameter kept[PARAMETERS]; /* With every tensor, to be closed. */
    sw_adamw_parameter given[PARAMETERS];
} rivals;

static void place_parameter(rivals *both, size_t i, place values, place gradient, uint64_t step) {
    sw_adamw_parameter *plain = &both->plain[i];
    sw_adamw_parameter *given = &both->given[i];
    queue *q = queue_of(i);
    char *own = q->scratch + i / (QUEUES - 1) * MIB + 4 * i;
    *given = both->kept[i];
    given->step = step;
    given->data_on_device = values == IN_OWN_MEMORY || gradient == IN_OWN_MEMORY;
    given->stream = q->stream;
    set_random_floats(plain->gradient, 100 * step + i);
    queue_delay(q);
    if (step == 1)
        put(values, q, plain->values, given->values, own);
    put(gradient, q, plain->gradient, given->gradient, own + MIB / 2);
    if (values == IN_OWN_MEMORY) {
        given->values = NULL;
        given->values_data = own;
        given->values_dtype = dtype_of(i);
    }
    if (gradient == IN_OWN_MEMORY) {
        given->gradient = NULL;
        given->gradient_data = own + MIB / 2;
        given->gradient_dtype = dtype_of(i / 2);
    }
}

/* Parameter i has the places of number `first + i * stride`. */
static void train_beside_cpu(sw_context *context, size_t first, size_t stride) {
    sw_context *roomy = open_context(ROOMY, 0);
    rivals both;
    open_all(roomy, both.plain);
    open_all(context, both.kept);
    for (uint64_t step = 1; step <= STEPS; step++) {
        for (size_t i = 0, n = first; i < PARAMETERS; i++, n += stride)
            place_parameter(&both, i, (place)(n % PLACES), (place)(n / PLACES % PLACES), step);
        step_trainees(roomy, both.plain, PARAMETERS);
        step_trainees(context, both.given, PARAMETERS);
        for (size_t i = 0, n = first; i < PARAMETERS; i++, n += stride)
            if (n % PLACES != IN_TENSOR)
                expect_on_device(both.given[i].values ? queues : queue_of(i), both.plain[i].values,
                                 both.given[i].values, both.given[i].values_data);
        OK(sw_context_step(context));
    }
    finish_queues();
    for (size_t i = 0; i < PARAMETERS; i++) {
        sw_adamw_parameter plain = both.plain[i];
        if (!both.given[i].values)
            plain.values = both.given[i].values = plain.gradient;
        assert_int_equal(trainee_digest(&both.given[i]), trainee_digest(&plain));
        close_trainee(&both.plain[i]);
        close_trainee(&both.kept[i]);
    }
    close_context(roomy);
}

TEST(every_placing_gives_the_cpus_bits) {
    sw_context *context =
        open_context_on_device((setup){.host = 64 * MIB, .disk = GIB}, 16 * MIB, NULL, NULL);
    for (size_t number = 0; number < PLACES * PLACES; number++)
        train_beside_cpu(context, number, 0);
    close_context_on_device(context);
}

TEST(mixed_placings_give_the_cpus_bits_with_the_state_on_disk) {
    const setup tight = {.host = 1280 * KIB, .disk = GIB};
    for (size_t first = 0; first < PLACES; first++) {
        sw_context *context =
            open_context_on_device(tight, first % 2 ? 2 * MIB : 600 * KIB, "enable_pinned_mem",
                                   first < 3 ? "true" : "false");
        train_beside_cpu(context, 5 * first + 2, 3);
        AT_LEAST(context_stats(context).bytes_read, CHUNK);
        close_context_on_device(context);
    }
}

TEST(a_gradient_on_the_device_crosses_once_and_takes_no_host_memory) {
    const size_t size = 400000;
    sw_context *context =
        open_context_on_device((setup){.host = 64 * MIB, .disk = GIB}, 16 * MIB, NULL, NULL);
    sw_adamw_parameter one = open_trainee(context, size / 4, SW_FLOAT32, SW_FLOAT32, 1);
    sw_tensor *source = one.gradient;
    const uint64_t count = size / 4;
    OK(sw_tensor_create(context, SW_FLOAT32, 1, &count, NULL, &one.gradient));
    put(IN_TENSOR_ON_DEVICE, &queues[1], source, one.gradient, NULL);
    OK(sw_tensor_offload(one.values, SW_TIER_DEVICE));
    step_trainees(context, &one, 1);

    /* The values return by themselves, and their copy on the host is the newest too. */
    AWAIT(tensor_info(one.values).tier == SW_TIER_DEVICE);
    OK(sw_tensor_offload(one.values, SW_TIER_CPU));
    assert_int_equal(context_stats(context).bytes_to_device, 2 * size);
    assert_int_equal(context_stats(context).bytes_from_device, size);
    assert_int_equal(tensor_info(one.gradient).host_bytes, 0);
    sw_tensor_close(source);
    close_trainee(&one);
    close_context_on_device(context);
}

TEST(one_gradient_on_the_device_serves_two_parameters) {
    uint64_t digests[2];
    for (size_t on_device = 0; on_device < 2; on_device++) {
        sw_context *context =
            open_context_on_device((setup){.host = 8 * MIB, .disk = GIB}, 4 * MIB, NULL, NULL);
        sw_adamw_parameter two[] = {open_trainee(context, 50000, SW_FLOAT32, SW_FLOAT32, 1),
                                    open_trainee(context, 50000, SW_FLOAT32, SW_FLOAT32, 2)};
        sw_tensor *source = two[1].gradient;
        put(on_device ? IN_TENSOR_ON_DEVICE : IN_TENSOR, &queues[1], source, two[0].gradient, NULL);
        two[1].gradient = two[0].gradient;
        step_trainees(context, two, 2);
        digests[on_device] = trainee_digest(&two[0]) + trainee_digest(&two[1]);
        two[1].gradient = source;
        close_trainee(&two[0]);
        close_trainee(&two[1]);
        close_context_on_device(context);
    }
    assert_int_equal(digests[0], digests[1]);
}

/* The work that is queued for the view could not be waited for. */
TEST(values_that_are_acquired_to_be_changed_on_the_device_are_refused) {
    sw_context *context =
        open_context_on_device((setup){.host = 8 * MIB, .disk = GIB}, 4 * MIB, NULL, NULL);
    sw_adamw_parameter one = open_trainee(context, 1000, SW_FLOAT32, SW_FLOAT32, 1);
    uint64_t digest = trainee_digest(&one);
    void *data;
    OK(sw_tensor_acquire_on_device(one.values, 0, 4000, SW_ACCESS_WRITE, NULL, &data));
    FAILS(sw_adamw_step(context, &one, 1), SW_ERROR_STATE, "release it there");
    OK(sw_tensor_release_on_device(one.values, 0, 4000, NULL));
    assert_int_equal(trainee_digest(&one), digest);
    OK(sw_adamw_step(context, &one, 1));
    close_trainee(&one);
    close_context_on_device(context);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_placing_gives_the_cpus_bits),
        cmocka_unit_test(mixed_placings_give_the_cpus_bits_with_the_state_on_disk),
        cmocka_unit_test(a_gradient_on_the_device_crosses_once_and_takes_no_host_memory),
        cmocka_unit_test(one_gradient_on_the_device_serves_two_parameters),
        cmocka_unit_test(values_that_are_acquired_to_be_changed_on_the_device_are_refused),
    };
    open_accelerator(argc, argv);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return failures;
}
