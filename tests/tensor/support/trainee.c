#include "trainee.h"

#include <math.h>

#include "table/support/reference.h"

/* Finite values only. */
static uint16_t encode(sw_dtype dtype, float value) {
    value = round_to(dtype, value);
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (dtype == SW_BFLOAT16)
        return (uint16_t)(bits >> 16);
    uint32_t size = fabsf(value) < 0x1p-14F ? (uint32_t)(fabsf(value) * 0x1p24F)
                                            : ((bits & INT32_MAX) >> 13) - ((127 - 15) << 10);
    return (uint16_t)(bits >> 31 << 15 | size);
}

static float decode(sw_dtype dtype, uint16_t half) {
    int fraction_bits = dtype == SW_FLOAT16 ? 10 : 7;
    int bias = dtype == SW_FLOAT16 ? 15 : 127;
    int exponent = (half & INT16_MAX) >> fraction_bits;
    int digits = (half & ((1 << fraction_bits) - 1)) | (exponent > 0) << fraction_bits;
    float size = ldexpf((float)digits, (exponent > 0 ? exponent : 1) - bias - fraction_bits);
    return half >> 15 ? -size : size;
}

void set_floats(sw_tensor *tensor, const float *values) {
    sw_tensor_info info = tensor_info(tensor);
    uint16_t *halves = info.dtype == SW_FLOAT32 ? NULL : allocate(info.bytes);
    for (size_t i = 0; halves && i < info.shape[0]; i++)
        halves[i] = encode(info.dtype, values[i]);
    OK(sw_tensor_write(tensor, 0, info.bytes, halves ? (const void *)halves : values));
    free(halves);
}

void set_random_floats(sw_tensor *tensor, uint64_t seed) {
    size_t count = tensor_info(tensor).shape[0];
    float *values = NEW(float, count);
    random_floats(&(rng){scramble(seed)}, values, count);
    set_floats(tensor, values);
    free(values);
}

float *get_floats(sw_tensor *tensor) {
    sw_tensor_info info = tensor_info(tensor);
    void *stored = allocate(info.bytes);
    OK(sw_tensor_read(tensor, 0, info.bytes, stored));
    if (info.dtype == SW_FLOAT32)
        return stored;
    float *values = NEW(float, info.shape[0]);
    for (size_t i = 0; i < info.shape[0]; i++)
        values[i] = decode(info.dtype, ((uint16_t *)stored)[i]);
    free(stored);
    return values;
}

static sw_tensor *open_vector(sw_context *context, uint64_t count, sw_dtype dtype, sw_role role) {
    sw_tensor_options options = {sizeof options, role};
    sw_tensor *tensor = NULL;
    OK(sw_tensor_create(context, dtype, 1, &count, &options, &tensor));
    return tensor;
}

sw_adamw_parameter open_trainee(sw_context *context, size_t count, sw_dtype values,
                                sw_dtype gradient, uint64_t seed) {
    sw_adamw_parameter made = {.size = sizeof made, .step = 1};
    made.values = open_vector(context, count, values, SW_ROLE_PARAMETER);
    made.gradient = open_vector(context, count, gradient, SW_ROLE_GRADIENT);
    made.exp_avg = open_vector(context, count, SW_FLOAT32, SW_ROLE_OPTIMIZER_STATE);
    made.exp_avg_sq = open_vector(context, count, SW_FLOAT32, SW_ROLE_OPTIMIZER_STATE);
    if (values != SW_FLOAT32)
        made.master = open_vector(context, count, SW_FLOAT32, SW_ROLE_OPTIMIZER_STATE);
    set_random_floats(made.values, 2 * seed);
    set_random_floats(made.gradient, 2 * seed + 1);
    return made;
}

void close_trainee(const sw_adamw_parameter *trainee) {
    sw_tensor_close(trainee->values);
    sw_tensor_close(trainee->gradient);
    sw_tensor_close(trainee->exp_avg);
    sw_tensor_close(trainee->exp_avg_sq);
    sw_tensor_close(trainee->master);
}

void step_trainees(sw_context *context, sw_adamw_parameter *trainees, size_t count) {
    OK(sw_adamw_step(context, trainees, count));
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(trainees[i].done, 0);
        trainees[i].step++;
    }
}

uint64_t trainee_digest(const sw_adamw_parameter *trainee) {
    sw_tensor *parts[] = {trainee->values, trainee->exp_avg, trainee->exp_avg_sq, trainee->master};
    uint64_t digest = 0;
    for (size_t i = 0; i < COUNT_OF(parts) && parts[i]; i++) {
        uint64_t bytes = tensor_info(parts[i]).bytes;
        uint64_t *words = NEW(uint64_t, bytes / 8 + 1);
        OK(sw_tensor_read(parts[i], 0, bytes, words));
        for (size_t word = 0; word <= bytes / 8; word++)
            digest = scramble(digest ^ words[word]);
        free(words);
    }
    return digest;
}
