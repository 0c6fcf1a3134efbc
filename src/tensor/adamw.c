#include <math.h>

#include <stepwell/adamw.h>

#include "base/float_mode.h"
#include "base/sized.h"
#include "kernels/optimizer.h"
#include "tensor/stream.h"

/* The order of a station's holds. */
enum {
    VALUES,
    GRADIENT,
    FIRST,
    SECOND,
    MASTER
};

/* The elements that a worker takes at a time. */
#define PIECE (64 * SW_KIB)

static const sw_adamw_group defaults = {
    .size = sizeof defaults,
    .lr = 0.001,
    .beta1 = 0.9,
    .beta2 = 0.999,
    .eps = 1e-8,
    .weight_decay = 0.01,
    .gradient_scale = 1,
};

sw_status sw_adamw_group_init(sw_adamw_group *group, size_t size) {
    return sw_sized_init(group, size, &defaults, sizeof defaults, "sw_adamw_group");
}

/* A parameter, in this release's structs. */
typedef struct parameter {
    sw_adamw_parameter given;
    sw_adamw_group group;
    sw_tensor *tensors[SW_MOST_HOLDS];
    uint64_t count;
} parameter;

/* The caller's array has the stride of the caller's struct. */
static sw_adamw_parameter *given_at(sw_adamw_parameter *parameters, size_t index) {
    return (sw_adamw_parameter *)((char *)parameters + index * parameters->size);
}

static size_t element_bytes(sw_dtype dtype) {
    return sw_dtype_bits(dtype) / 8;
}

static sw_status read_parameter(const sw_adamw_parameter *theirs, parameter *ours) {
    *ours = (parameter){.group = defaults};
    sw_adamw_parameter *given = &ours->given;
    SW_TRY(sw_sized_read(given, sizeof *given, theirs, "sw_adamw_parameter"));
    if (given->group)
        SW_TRY(sw_sized_read(&ours->group, sizeof ours->group, given->group, "sw_adamw_group"));
    SW_TRY(sw_tensor_check(given->exp_avg));
    SW_TRY(sw_tensor_check(given->exp_avg_sq));
    ours->tensors[VALUES] = given->values;
    ours->tensors[GRADIENT] = given->gradient;
    ours->tensors[FIRST] = given->exp_avg;
    ours->tensors[SECOND] = given->exp_avg_sq;
    ours->tensors[MASTER] = given->master;
    ours->count = given->exp_avg->bytes / sizeof(float);
    if (given->values)
        given->values_dtype = given->values->dtype;
    if (given->gradient)
        given->gradient_dtype = given->gradient->dtype;
    return SW_OK;
}

/* Checking */

static sw_status check_number(const char *name, double value, double most) {
    if (value >= 0 && value < most)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT, "%s is %g; use a number from 0 up%s", name, value,
                   most == 1 ? " to below 1" : "");
}

static sw_status check_group(const sw_adamw_group *group) {
    SW_TRY(check_number("lr", group->lr, INFINITY));
    SW_TRY(check_number("beta1", group->beta1, 1));
    SW_TRY(check_number("beta2", group->beta2, 1));
    SW_TRY(check_number("eps", group->eps, INFINITY));
    SW_TRY(check_number("weight_decay", group->weight_decay, INFINITY));
    return check_number("gradient_scale", group->gradient_scale, INFINITY);
}

static sw_status check_operand(const char *name, const sw_tensor *tensor, const void *data,
                               sw_dtype dtype, uint64_t count) {
    if (tensor ? data != NULL : !data && count > 0)
        return sw_fail(SW_ERROR_ARGUMENT, "set one of `%s` and `%s_data`", name, name);
    if (dtype == SW_FLOAT32 || dtype == SW_FLOAT16 || dtype == SW_BFLOAT16)
        return SW_OK;
    return sw_fail(SW_ERROR_ARGUMENT, "`%s` is %s; use float32, bfloat16 or float16", name,
                   sw_dtype_name(dtype) ? sw_dtype_name(dtype) : "of no type");
}

static sw_status check_tensors(const sw_context *context, const parameter *asked) {
    static const char *const names[] = {"values", "gradient", "exp_avg", "exp_avg_sq", "master"};
    for (size_t i = 0; i < SW_MOST_HOLDS; i++) {
        const sw_tensor *tensor = asked->tensors[i];
        if (!tensor)
            continue;
        if (tensor->vault->context != context)
            return sw_fail(SW_ERROR_ARGUMENT,
                           "`%s` belongs to another context; make it in this one", names[i]);
        if (i >= FIRST && tensor->dtype != SW_FLOAT32)
            return sw_fail(SW_ERROR_ARGUMENT, "`%s` is %s; make it float32", names[i],
                           sw_dtype_name(tensor->dtype));
        if (tensor->bytes != asked->count * element_bytes(tensor->dtype))
            return sw_fail(SW_ERROR_ARGUMENT,
                           "`%s` has %s elements and `exp_avg` %s; make them match", names[i],
                           sw_count_text(tensor->bytes / element_bytes(tensor->dtype)).text,
                           sw_count_text(asked->count).text);
        for (size_t other = 0; other < i; other++)
            if (tensor == asked->tensors[other])
                return sw_fail(SW_ERROR_ARGUMENT, "`%s` and `%s` are one tensor; pass two",
                               names[other], names[i]);
    }
    return SW_OK;
}

static sw_status check_parameter(const sw_context *context, const sw_adamw_parameter *theirs,
                                 size_t size) {
    if (theirs->size != size)
        return sw_fail(SW_ERROR_ARGUMENT, "`size` is %zu; set it to sizeof(sw_adamw_parameter)",
                       theirs->size);
    parameter asked;
    const sw_adamw_parameter *given = &asked.given;
    SW_TRY(read_parameter(theirs, &asked));
    SW_TRY(check_group(&asked.group));
    SW_TRY(check_operand("values", given->values, given->values_data, given->values_dtype,
                         asked.count));
    SW_TRY(check_operand("gradient", given->gradient, given->gradient_data, given->gradient_dtype,
                         asked.count));
    if (!given->master != (given->values_dtype == SW_FLOAT32))
        return sw_fail(SW_ERROR_ARGUMENT, "set `master` for 16-bit values, and for no others");
    if (given->step == 0 || given->done > asked.count)
        return sw_fail(SW_ERROR_ARGUMENT, "`step` is 0 or `done` is past the end; count steps from "
                                          "1, and start with `done` at 0");
    return check_tensors(context, &asked);
}

static sw_status check_all(const sw_context *context, sw_adamw_parameter *parameters,
                           size_t count) {
    if (!parameters || parameters->size < offsetof(sw_adamw_parameter, done) + sizeof(uint64_t))
        return sw_fail(
            SW_ERROR_ARGUMENT,
            "`parameters` is NULL or has no size; set each one's to sizeof(sw_adamw_parameter)");
    for (size_t i = 0; i < count; i++) {
        sw_status status = check_parameter(context, given_at(parameters, i), parameters->size);
        if (status != SW_OK)
            return sw_fail(status, "in AdamW's parameter %zu: %s", i, sw_last_error());
    }
    return SW_OK;
}

/* Workers would change such a tensor side by side. Needs the context's `stream_turn`. */
static sw_status check_none_is_shared(sw_vault *vault, sw_adamw_parameter *parameters,
                                      size_t count) {
    uint64_t number = ++vault->updates;
    for (size_t i = 0; i < 2 * count; i++) {
        const sw_adamw_parameter *given = given_at(parameters, i % count);
        sw_tensor *changed[] = {given->values, given->exp_avg, given->exp_avg_sq, given->master};
        /* The gradients come second, when all that changes is marked. */
        bool shared = i >= count && given->gradient && given->gradient->last_update == number;
        for (size_t j = 0; i < count && j < SW_COUNT_OF(changed); j++) {
            shared |= changed[j] && changed[j]->last_update == number;
            if (changed[j])
                changed[j]->last_update = number;
        }
        if (shared)
            return sw_fail(SW_ERROR_ARGUMENT,
                           "AdamW's parameter %zu has a tensor that another one changes; pass tied "
                           "weights once, and give each parameter its own state",
                           i % count);
    }
    return SW_OK;
}

/* Updating */

typedef struct update {
    sw_context *context;
    sw_adamw_parameter *parameters;
    size_t count;
    /* Where the stations have come. */
    size_t taken;
    parameter current;
    uint64_t at;
    /* The stations being worked on, and the pieces before each. */
    sw_adamw_factors factors[SW_MOST_STATIONS];
    sw_adamw_arrays arrays[SW_MOST_STATIONS];
    size_t pieces_before[SW_MOST_STATIONS + 1];
} update;

static sw_access access_to(size_t hold) {
    return hold == GRADIENT ? SW_ACCESS_READ : SW_ACCESS_WRITE;
}

static bool next_station(void *user, sw_station *station) {
    update *self = user;
    parameter *current = &self->current;
    while (self->at == current->count) {
        if (self->taken == self->count)
            return false;
        (void)read_parameter(given_at(self->parameters, self->taken++), current);
        self->at = current->given.done;
        for (size_t i = 0; i < SW_MOST_HOLDS && self->at < current->count; i++)
            if (current->tensors[i])
                sw_stream_announce(current->tensors[i], 0, current->tensors[i]->bytes,
                                   access_to(i));
    }
    uint64_t stride = current->tensors[FIRST]->chunk_bytes / sizeof(float);
    station->subject = given_at(self->parameters, self->taken - 1);
    station->start = self->at;
    station->length = sw_min(current->count - self->at, stride - self->at % stride);
    for (size_t i = 0; i < SW_MOST_HOLDS; i++) {
        sw_tensor *tensor = current->tensors[i];
        size_t size = tensor ? element_bytes(tensor->dtype) : 0;
        station->holds[i] =
            (sw_hold){tensor, station->start * size, station->length * size, access_to(i)};
    }
    self->at += station->length;
    return true;
}

static sw_adamw_factors factors_of(const sw_adamw_group *group, uint64_t step) {
    return (sw_adamw_factors){
        .gradient = (float)(group->maximize ? -group->gradient_scale : group->gradient_scale),
        .decay = (float)(1 - group->lr * group->weight_decay),
        .first_gain = (float)(1 - group->beta1),
        .beta2 = (float)group->beta2,
        .second_gain = (float)(1 - group->beta2),
        .root_correction = (float)(1 / __builtin_sqrt(sw_bias_correction(group->beta2, step))),
        .eps = (float)group->eps,
        .rate = (float)(group->lr / sw_bias_correction(group->beta1, step)),
    };
}

/* From the first element on, of which only the station's are in memory. */
static sw_adamw_arrays arrays_of(const sw_adamw_parameter *given) {
    return (sw_adamw_arrays){
        .values_dtype = given->values_dtype,
        .gradient_dtype = given->gradient_dtype,
        .values = given->values ? given->values->base : given->values_data,
        .gradient = given->gradient ? given->gradient->base : given->gradient_data,
        .first = (float *)given->exp_avg->base,
        .second = (float *)given->exp_avg_sq->base,
        .master = given->master ? (float *)given->master->base : NULL,
    };
}

static sw_adamw_arrays slice(sw_adamw_arrays arrays, uint64_t start, size_t count) {
    arrays.count = count;
    arrays.values = (char *)arrays.values + start * element_bytes(arrays.values_dtype);
    arrays.gradient = (const char *)arrays.gradient + start * element_bytes(arrays.gradient_dtype);
    arrays.first += start;
    arrays.second += start;
    arrays.master = arrays.master ? arrays.master + start : NULL;
    return arrays;
}

static void update_piece(void *user, size_t piece) {
    const update *self = user;
    size_t i = 0;
    while (self->pieces_before[i + 1] <= piece)
        i++;
    uint64_t start = (piece - self->pieces_before[i]) * PIECE;
    sw_adamw_arrays arrays =
        slice(self->arrays[i], start, sw_min(PIECE, self->arrays[i].count - start));
    sw_float_mode mode = sw_float_mode_reset();
    self->context->kernels->adamw(&self->factors[i], &arrays);
    sw_float_mode_restore(mode);
}

static sw_status update_stations(void *user, const sw_station *stations, size_t count) {
    update *self = user;
    for (size_t i = 0; i < count; i++) {
        sw_adamw_parameter *theirs = stations[i].subject;
        parameter ours;
        SW_TRY(read_parameter(theirs, &ours));
        self->factors[i] = factors_of(&ours.group, ours.given.step);
        self->arrays[i] = slice(arrays_of(&ours.given), stations[i].start, stations[i].length);
        self->pieces_before[i + 1] =
            self->pieces_before[i] + sw_divide_up(stations[i].length, PIECE);
        theirs->done = stations[i].start + stations[i].length;
    }
    sw_workers_run(self->context->workers, self->pieces_before[count], update_piece, self);
    return SW_OK;
}

sw_status sw_adamw_step(sw_context *context, sw_adamw_parameter *parameters, size_t count) {
    SW_TRY(sw_context_check(context));
    if (count == 0)
        return SW_OK;
    SW_TRY(check_all(context, parameters, count));
    update self = {.context = context, .parameters = parameters, .count = count};
    sw_float_mode mode = sw_float_mode_reset();
    sw_fair_lock_acquire(&context->stream_turn);
    sw_status status = check_none_is_shared(context->vault, parameters, count);
    if (status == SW_OK)
        status = sw_stream_run(
            &(sw_stream){context->vault, SW_SCANNED, next_station, update_stations, &self});
    sw_fair_lock_release(&context->stream_turn);
    sw_float_mode_restore(mode);
    return status;
}
