/* What each setting does to tensors, and where the statistics say that a caller waited. */
#include "support/patterns.h"

static const setup small = {.host = 4 * MIB, .disk = GIB};

static const struct {
    const char *name;
    sw_role role;
} restings[] = {{"offload_param", SW_ROLE_PARAMETER}, {"offload_checkpoint", SW_ROLE_ACTIVATION}};

TEST(role_set_to_disk_leaves_memory_after_each_use) {
    for (size_t i = 0; i < COUNT_OF(restings); i++) {
        sw_context *context = open_context_setting(small, restings[i].name, "disk");
        sw_tensor *other = open_tensor(context, MIB, restings[1 - i].role, 1);
        sw_tensor *resting = open_tensor(context, MIB, restings[i].role, 2);
        for (uint64_t use = 1; use <= 2; use++) {
            await_host_bytes(resting, 0);
            expect_tensor(resting, 2);
            assert_int_equal(tensor_info(resting).bytes_read, use * MIB);
        }
        assert_int_equal(tensor_info(resting).bytes_written, MIB);
        assert_int_equal(tensor_info(other).host_bytes, MIB);
        assert_int_equal(tensor_info(other).bytes_written, 0);
        sw_tensor_close(resting);
        sw_tensor_close(other);
        close_context(context);
    }
}

TEST(role_set_to_disk_is_still_read_ahead) {
    sw_context *context = open_context_setting(small, "offload_param", "disk");
    /* Reading ahead takes at most half of what the tensors could fill. */
    sw_tensor *other = open_tensor(context, 2 * MIB, SW_ROLE_OTHER, 0);
    sw_tensor *resting = open_tensor(context, MIB, SW_ROLE_PARAMETER, 1);
    OK(sw_context_step(context));
    expect_tensor(resting, 1);
    await_host_bytes(resting, 0);
    OK(sw_context_step(context));
    await_host_bytes(resting, MIB);
    sw_tensor_close(resting);
    sw_tensor_close(other);
    close_context(context);
}

TEST(role_set_to_cpu_never_leaves_memory) {
    for (size_t i = 0; i < COUNT_OF(restings); i++) {
        sw_context *context = open_context_setting(small, restings[i].name, "cpu");
        sw_tensor *resting = open_tensor(context, MIB, restings[i].role, 1);
        sw_tensor *other = open_tensor(context, MIB, restings[1 - i].role, 2);
        sw_tensor *crowd = open_tensor(context, 4 * MIB, SW_ROLE_OTHER, 0);
        for (uint64_t at = 0; at < 4 * MIB; at += MIB)
            OK(use_range(crowd, at, MIB, SW_ACCESS_WRITE));
        assert_int_equal(tensor_info(other).tier, SW_TIER_DISK);
        assert_int_equal(tensor_info(resting).tier, SW_TIER_CPU);
        FAILS(sw_tensor_offload(resting, SW_TIER_DISK), SW_ERROR_BUDGET, restings[i].name);
        sw_tensor *refused;
        FAILS(try_tensor(context, 3 * MIB, restings[i].role, &refused), SW_ERROR_BUDGET,
              restings[i].name);
        expect_tensor(resting, 1);
        sw_tensor_close(crowd);
        sw_tensor_close(other);
        sw_tensor_close(resting);
        close_context(context);
    }
}

TEST(cpu_ratio_scales_what_stays_in_memory) {
    static const char *const ratios[] = {"1", "0.5", "0.25"};
    for (size_t i = 0; i < COUNT_OF(ratios); i++) {
        sw_context *context = open_context_setting(small, "cpu_ratio", ratios[i]);
        sw_tensor *tensor = open_tensor(context, small.host, SW_ROLE_OTHER, 1);
        assert_in_range(tensor_info(tensor).host_bytes, (small.host >> i) / 2, small.host >> i);
        FAILS(sw_tensor_offload(tensor, SW_TIER_CPU), SW_ERROR_BUDGET,
              i == 0 ? "offload_cpu_size" : "divided by cpu_ratio");
        sw_tensor_close(tensor);
        close_context(context);
    }
}

TEST(block_size_sets_how_much_one_byte_moves) {
    for (uint64_t block = 16 * KIB; block <= 256 * KIB; block *= 4) {
        sw_context *context =
            open_context_with((setup){.host = ROOMY, .disk = GIB, .block_size = block});
        sw_tensor *tensor = open_tensor(context, 4 * MIB, SW_ROLE_OTHER, 0);
        OK(write_pattern(tensor, 0, 1, 1));
        OK(sw_tensor_offload(tensor, SW_TIER_DISK));
        assert_int_equal(context_stats(context).bytes_written, 8 * block);
        sw_tensor_close(tensor);
        close_context(context);
    }
}

/* A chunk cannot arrive before the call that asks for it has begun to wait. */
TEST(stall_is_counted_under_its_role) {
    for (sw_role role = SW_ROLE_OTHER; role <= SW_ROLE_ACTIVATION; role++) {
        sw_context *context = open_context_with(small);
        sw_tensor *tensor = open_tensor(context, CHUNK, role, 1);
        assert_true(context_stats(context).stall_seconds == 0);
        OK(sw_tensor_offload(tensor, SW_TIER_DISK));
        double before = tensor_info(tensor).stall_seconds;
        expect_tensor(tensor, 1);
        sw_context_stats stats = context_stats(context);
        assert_true(stats.stall_seconds > before);
        assert_true(stats.stall_seconds == tensor_info(tensor).stall_seconds);
        const double parts[] = {stats.parameter_stall_seconds, stats.gradient_stall_seconds,
                                stats.optimizer_state_stall_seconds, stats.activation_stall_seconds,
                                stats.room_stall_seconds};
        for (unsigned i = 0; i < COUNT_OF(parts); i++)
            assert_true(parts[i] == (i + 1 == role ? stats.stall_seconds : 0));
        sw_tensor_close(tensor);
        close_context(context);
    }
}

TEST(wait_for_others_to_leave_is_a_room_stall) {
    static const char *const tiers[] = {"", "cpu"};
    for (size_t i = 0; i < COUNT_OF(tiers); i++) {
        sw_context *context = open_context_setting(small, "offload_checkpoint", tiers[i]);
        sw_tensor *crowd = open_tensor(context, 3 * MIB, SW_ROLE_OTHER, 1);
        sw_tensor *tensor = open_tensor(context, 2 * MIB, SW_ROLE_ACTIVATION, 0);
        OK(use_range(tensor, 0, 2 * MIB, SW_ACCESS_OVERWRITE));
        sw_context_stats stats = context_stats(context);
        assert_true(stats.room_stall_seconds > 0);
        assert_true(stats.room_stall_seconds == stats.activation_stall_seconds);
        sw_tensor_close(tensor);
        sw_tensor_close(crowd);
        close_context(context);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(role_set_to_disk_leaves_memory_after_each_use),
        cmocka_unit_test(role_set_to_disk_is_still_read_ahead),
        cmocka_unit_test(role_set_to_cpu_never_leaves_memory),
        cmocka_unit_test(cpu_ratio_scales_what_stays_in_memory),
        cmocka_unit_test(block_size_sets_how_much_one_byte_moves),
        cmocka_unit_test(stall_is_counted_under_its_role),
        cmocka_unit_test(wait_for_others_to_leave_is_a_room_stall),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
