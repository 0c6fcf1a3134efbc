/* The planner keeps on the device what is needed soonest, and starts copies before they are due. */
#include "support/spy.h"
#include "support/trainee.h"

enum {
    LAYERS = 48
};

#define LAYER (64 * KIB)
#define ALL (LAYERS * LAYER)

static const setup ample = {.host = 64 * MIB, .disk = GIB};
static queue *const q = &queues[1];

typedef struct model {
    sw_context *context;
    sw_tensor *weights[LAYERS];
} model;

static model open_model(setup where, uint64_t device_bytes, const char *name, const char *value) {
    model made = {.context = spy_on(open_context_on_device(where, device_bytes, name, value))};
    for (size_t i = 0; i < LAYERS; i++)
        made.weights[i] = open_tensor(made.context, LAYER, SW_ROLE_PARAMETER, 1 + i);
    OK(sw_context_step(made.context));
    return made;
}

static void close_model(const model *m) {
    for (size_t i = 0; i < LAYERS; i++)
        sw_tensor_close(m->weights[i]);
    close_context_on_device(m->context);
}

static bool is_on_device(sw_tensor *tensor) {
    return tensor_info(tensor).tier == SW_TIER_DEVICE;
}

/* With `in_time`, nobody asks for a weight before it is there. */
static void use_layer(const model *m, size_t i, bool in_time) {
    AWAIT(!in_time || is_on_device(m->weights[i]));
    OK(use_all_on_device(q, m->weights[i], SW_ACCESS_READ, 1 + i, 0));
}

static void infer(const model *m, bool in_time) {
    for (size_t i = 0; i < LAYERS; i++)
        use_layer(m, i, in_time);
    OK(sw_context_step(m->context));
}

static uint64_t bytes_up_in_a_step(const char *planned) {
    model m = open_model(ample, 2 * ALL / 3, "auto_offload", planned);
    infer(&m, false);
    infer(&m, false);
    size_t allocations = spy.allocations;
    uint64_t before = context_stats(m.context).bytes_to_device;
    for (int step = 0; step < 6; step++)
        infer(&m, false);
    uint64_t bytes = (context_stats(m.context).bytes_to_device - before) / 6;
    assert_int_equal(spy.allocations, allocations);
    assert_int_equal(context_stats(m.context).bytes_from_device, 0);
    close_model(&m);
    return bytes;
}

/* No order could do with less than the third that does not fit. An eighth of the budget is for what
 * comes early, and where tensors are padded one layer fewer fits. */
TEST(a_repeating_order_moves_little_more_than_what_does_not_fit) {
    assert_int_equal(bytes_up_in_a_step("false"), ALL);
    uint64_t left_out = ALL / 3 + (accelerator->padding ? LAYER : 0);
    AT_MOST(bytes_up_in_a_step("true"), left_out + 2 * ALL / 3 / 8 + 2 * LAYER);
}

TEST(weights_come_from_the_disk_to_the_device_before_they_are_asked_for) {
    model m = open_model((setup){.host = TINY, .disk = GIB}, ALL / 3, NULL, NULL);
    infer(&m, false);
    uint64_t read_before = context_stats(m.context).bytes_read;
    spy.callers_waits = 0;
    for (int step = 0; step < 3; step++)
        infer(&m, true);
    assert_int_equal(spy.callers_waits, 0);
    AT_LEAST(context_stats(m.context).bytes_read, read_before + ALL);
    close_model(&m);
}

TEST(what_rests_below_leaves_after_each_use_and_returns_in_time) {
    static const char *const tiers[] = {"cpu", "disk"};
    for (size_t t = 0; t < COUNT_OF(tiers); t++) {
        model m = open_model(ample, 16 * ALL, "offload_param", tiers[t]);
        OK(use_all_on_device(q, m.weights[0], SW_ACCESS_WRITE, 1, 1));
        AWAIT(tensor_info(m.weights[0]).tier == (t == 0 ? SW_TIER_CPU : SW_TIER_DISK));
        assert_int_equal(context_stats(m.context).bytes_from_device, LAYER);
        infer(&m, false);
        infer(&m, false);
        for (size_t i = 0; i < LAYERS; i++) {
            use_layer(&m, i, true);
            assert_int_equal(tensor_info(m.weights[i]).device_bytes, 0);
        }
        close_model(&m);
    }
}

TEST(activations_go_down_and_come_back_before_either_is_needed) {
    model m = open_model(ample, 2 * ALL / 3, NULL, NULL);
    for (int step = 0; step < 4; step++) {
        bool in_time = step > 1;
        sw_tensor *saved[LAYERS];
        for (size_t i = 0; i < LAYERS; i++) {
            use_layer(&m, i, in_time);
            saved[i] = open_tensor(m.context, LAYER, SW_ROLE_ACTIVATION, 0);
            OK(use_all_on_device(q, saved[i], SW_ACCESS_OVERWRITE, 0, 100 + i));
            AWAIT(!in_time || i >= LAYERS / 2 || tensor_info(saved[i]).host_bytes == LAYER);
        }
        /* The last are needed again too soon to be worth it. */
        assert_int_equal(tensor_info(saved[LAYERS - 1]).host_bytes, 0);
        for (size_t i = LAYERS; i-- > 0;) {
            use_layer(&m, i, in_time);
            AWAIT(!in_time || is_on_device(saved[i]));
            OK(use_all_on_device(q, saved[i], SW_ACCESS_READ, 100 + i, 0));
            sw_tensor_close(saved[i]);
        }
        OK(sw_context_step(m.context));
    }
    close_model(&m);
}

TEST(gradients_go_down_behind_the_backward_pass_and_new_weights_up_behind_the_update) {
    sw_context *context = spy_on(open_context_on_device(ample, 16 * MIB, NULL, NULL));
    sw_adamw_parameter all[8];
    for (size_t i = 0; i < COUNT_OF(all); i++)
        all[i] = open_trainee(context, LAYER / 4, SW_FLOAT32, SW_FLOAT32, 1 + i);
    OK(sw_context_step(context));
    float *zeros = NEW(float, LAYER / 4);
    queue_store(q, q->scratch, zeros, LAYER);
    for (uint64_t step = 0; step < 4; step++) {
        for (size_t i = 0; i < COUNT_OF(all); i++) {
            AWAIT(step == 0 || is_on_device(all[i].values));
            OK(sw_tensor_read_to_device(all[i].values, 0, LAYER, q->stream, q->scratch + LAYER));
        }
        for (size_t i = COUNT_OF(all); i-- > 0;) {
            sw_tensor_close(all[i].gradient);
            OK(sw_tensor_create(context, SW_FLOAT32, 1, &(uint64_t){LAYER / 4},
                                &(sw_tensor_options){sizeof(sw_tensor_options), SW_ROLE_GRADIENT},
                                &all[i].gradient));
            OK(sw_tensor_write_from_device(all[i].gradient, 0, LAYER, q->scratch, q->stream));
            AWAIT(step == 0 || tensor_info(all[i].gradient).host_bytes == LAYER);
        }
        step_trainees(context, all, COUNT_OF(all));
        for (size_t i = 0; i < COUNT_OF(all); i++) {
            sw_tensor_close(all[i].gradient);
            all[i].gradient = NULL;
        }
        OK(sw_context_step(context));
    }
    AT_MOST(context_stats(context).bytes_to_device, 5 * COUNT_OF(all) * LAYER);
    /* They would take cores from the update. */
    assert_int_equal(spy.spinning_waits, 0);
    for (size_t i = 0; i < COUNT_OF(all); i++)
        close_trainee(&all[i]);
    free(zeros);
    close_context_on_device(context);
}

TEST(a_prefetch_waits_for_changed_tensors_to_make_way) {
    model m = open_model(ample, 8 * LAYER, "auto_offload", "false");
    for (size_t i = 0; i < 8; i++)
        OK(use_all_on_device(q, m.weights[i], SW_ACCESS_OVERWRITE, 0, 1 + i));
    OK(sw_tensor_prefetch_on_device(m.weights[8], 0, LAYER));
    AWAIT(is_on_device(m.weights[8]));
    assert_false(is_on_device(m.weights[0]));
    infer(&m, false);
    close_model(&m);
}

TEST(a_prefetch_on_the_host_brings_down_what_is_newer_on_the_device) {
    sw_context *context = open_context_on_device(ample, ALL, NULL, NULL);
    sw_tensor *tensor = open_tensor(context, LAYER, SW_ROLE_OTHER, 1);
    OK(sw_tensor_offload(tensor, SW_TIER_DISK));
    OK(use_all_on_device(q, tensor, SW_ACCESS_OVERWRITE, 0, 2));
    OK(sw_tensor_prefetch(tensor, 0, LAYER));
    AWAIT(context_stats(context).bytes_from_device == LAYER);
    expect_tensor(tensor, 2);
    assert_int_equal(tensor_info(tensor).bytes_read, 0);
    sw_tensor_close(tensor);
    close_context_on_device(context);
}

TEST(memory_that_several_steps_have_not_used_goes_back_to_the_device) {
    model m = open_model(ample, 16 * ALL, NULL, NULL);
    assert_int_equal(context_stats(m.context).device_bytes, 0);
    sw_tensor *large = open_tensor(m.context, ALL, SW_ROLE_OTHER, 0);
    use_layer(&m, 0, false);
    uint64_t small = context_stats(m.context).device_bytes;
    AT_MOST(small, 2 * MIB);
    OK(use_all_on_device(q, large, SW_ACCESS_OVERWRITE, 0, 1));
    sw_tensor_close(large);
    for (int step = 0; step <= IDLE_STEPS; step++) {
        AT_LEAST(context_stats(m.context).device_bytes, ALL);
        OK(sw_context_step(m.context));
    }
    assert_int_equal(context_stats(m.context).device_bytes, small);
    for (size_t i = 0; i < LAYERS; i++)
        sw_tensor_close(m.weights[i]);
    assert_int_equal(context_stats(m.context).device_bytes, 0);
    close_context_on_device(m.context);
}

TEST(steps_of_any_length_that_keep_only_activations_free_nothing) {
    sw_context *context = spy_on(open_context_on_device(ample, 2 * ALL, NULL, NULL));
    for (size_t step = 0; step < 2 * IDLE_STEPS; step++) {
        sw_tensor *saved[LAYERS];
        size_t count = step % 4 == 0 ? LAYERS : 2;
        for (size_t i = 0; i < count; i++) {
            saved[i] = open_tensor(context, LAYER, SW_ROLE_ACTIVATION, 0);
            OK(sw_tensor_write_from_device(saved[i], 0, LAYER, q->scratch, q->stream));
        }
        while (count-- > 0)
            sw_tensor_close(saved[count]);
        OK(sw_context_step(context));
    }
    assert_int_equal(spy.frees, 0);
    close_context(context);
    assert_int_equal(spy.frees, spy.allocations);
}

TEST(slabs_that_no_longer_suit_make_way_for_those_that_do) {
    model m = open_model(ample, 4 * MIB, "auto_offload", "false");
    sw_tensor *large = open_tensor(m.context, 3 * MIB, SW_ROLE_OTHER, 1);
    OK(use_all_on_device(q, large, SW_ACCESS_WRITE, 1, 2));
    for (int step = 0; step < 8; step++)
        infer(&m, false);
    uint64_t before = context_stats(m.context).bytes_to_device;
    infer(&m, false);
    assert_int_equal(context_stats(m.context).bytes_to_device, before);
    OK(use_all_on_device(q, large, SW_ACCESS_READ, 2, 0));
    sw_tensor_close(large);
    close_model(&m);
}

/* Beside a table */

enum {
    ROWS = 16000,
    DIM = 64,
};

static void look_up_all(known t) {
    for (size_t first = 0; first < ROWS; first += 1000)
        OK(expect_rows_on_device(q, t, first, 1000, 0));
}

static uint64_t weights_on_device(const model *m) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < LAYERS; i++)
        bytes += tensor_info(m->weights[i]).device_bytes;
    return bytes;
}

TEST(each_side_borrows_what_the_other_leaves_and_gets_its_half_back) {
    const uint64_t budget = 2 * MIB;
    for (int table_first = 0; table_first < 2; table_first++) {
        model m = open_model(ample, budget, "auto_offload", "false");
        known t = open_known(m.context, DIM);
        put_range(t, 0, ROWS, 0);
        if (table_first)
            look_up_all(t);
        for (size_t i = 0; !table_first && i < LAYERS; i++)
            OK(use_all_on_device(q, m.weights[i], SW_ACCESS_OVERWRITE, 0, 1 + i));
        AT_LEAST(table_stats(t.table).device_bytes + weights_on_device(&m), 3 * budget / 4);
        for (int step = 0; step < 3; step++) {
            infer(&m, false);
            look_up_all(t);
        }
        AT_LEAST(table_stats(t.table).device_bytes, budget / 3);
        AT_LEAST(weights_on_device(&m), budget / 3);

        /* What a side cannot do without, it gets even from the other's half. */
        sw_tensor *large = open_tensor(m.context, 7 * budget / 8, SW_ROLE_OTHER, 1);
        OK(use_all_on_device(q, large, SW_ACCESS_WRITE, 1, 2));
        look_up_all(t);
        expect_tensor(large, 2);
        sw_tensor_close(large);
        sw_table_close(t.table);
        infer(&m, false);
        AT_LEAST(weights_on_device(&m), 7 * budget / 8);
        close_model(&m);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_repeating_order_moves_little_more_than_what_does_not_fit),
        cmocka_unit_test(weights_come_from_the_disk_to_the_device_before_they_are_asked_for),
        cmocka_unit_test(what_rests_below_leaves_after_each_use_and_returns_in_time),
        cmocka_unit_test(activations_go_down_and_come_back_before_either_is_needed),
        cmocka_unit_test(
            gradients_go_down_behind_the_backward_pass_and_new_weights_up_behind_the_update),
        cmocka_unit_test(a_prefetch_waits_for_changed_tensors_to_make_way),
        cmocka_unit_test(a_prefetch_on_the_host_brings_down_what_is_newer_on_the_device),
        cmocka_unit_test(memory_that_several_steps_have_not_used_goes_back_to_the_device),
        cmocka_unit_test(steps_of_any_length_that_keep_only_activations_free_nothing),
        cmocka_unit_test(slabs_that_no_longer_suit_make_way_for_those_that_do),
        cmocka_unit_test(each_side_borrows_what_the_other_leaves_and_gets_its_half_back),
    };
    open_accelerator(argc, argv);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_accelerator();
    return failures;
}
