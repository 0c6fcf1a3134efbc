/* AdamW's arguments, and their checks. */
#include <math.h>

#include "base/float_mode.h"
#include "base/sized.h"
#include "tensor/adamw/update.h"
#include "tensor/tensor.h"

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

sw_status sw_parameter_read(const sw_adamw_parameter *theirs, sw_parameter *ours) {
    *ours = (sw_parameter){.group = defaults};
    sw_adamw_parameter *given = &ours->given;
    SW_TRY(sw_sized_read(given, sizeof *given, theirs, "sw_adamw_parameter"));
    if (given->group)
        SW_TRY(sw_sized_read(&ours->group, sizeof ours->group, given->group, "sw_adamw_group"));
    SW_TRY(sw_tensor_check(given->exp_avg));
    SW_TRY(sw_tensor_check(given->exp_avg_sq));
    ours->tensors[SW_VALUES] = given->values;
    ours->tensors[SW_GRADIENT] = given->gradient;
    ours->tensors[SW_FIRST] = given->exp_avg;
    ours->tensors[SW_SECOND] = given->exp_avg_sq;
    ours->tensors[SW_MASTER] = given->master;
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

static sw_status check_tensors(const sw_context *context, const sw_parameter *asked) {
    static const char *const names[] = {"values", "gradient", "exp_avg", "exp_avg_sq", "master"};
    for (size_t i = 0; i < SW_MOST_HOLDS; i++) {
        const sw_tensor *tensor = asked->tensors[i];
        if (!tensor)
            continue;
        if (tensor->store->context != context)
            return sw_fail(SW_ERROR_ARGUMENT,
                           "`%s` belongs to another context; make it in this one", names[i]);
        if (i >= SW_FIRST && tensor->dtype != SW_FLOAT32)
            return sw_fail(SW_ERROR_ARGUMENT, "`%s` is %s; make it float32", names[i],
                           sw_dtype_name(tensor->dtype));
        if (tensor->bytes != asked->count * sw_element_bytes(tensor->dtype))
            return sw_fail(SW_ERROR_ARGUMENT,
                           "`%s` has %s elements and `exp_avg` %s; make them match", names[i],
                           sw_count_text(tensor->bytes / sw_element_bytes(tensor->dtype)).text,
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
    sw_parameter asked;
    const sw_adamw_parameter *given = &asked.given;
    SW_TRY(sw_parameter_read(theirs, &asked));
    SW_TRY(check_group(&asked.group));
    if (given->data_on_device)
        SW_TRY(sw_context_check_device(context));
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
        sw_status status =
            check_parameter(context, sw_parameter_at(parameters, i), parameters->size);
        if (status != SW_OK)
            return sw_fail_errno(status, sw_last_errno(), "in AdamW's parameter %zu: %s", i,
                                 sw_last_error());
    }
    return SW_OK;
}

/* Workers would change such a tensor side by side. Needs the context's `stream_turn`. */
static sw_status check_none_is_shared(sw_tensor_store *store, sw_adamw_parameter *parameters,
                                      size_t count) {
    uint64_t number = ++store->updates;
    for (size_t i = 0; i < 2 * count; i++) {
        const sw_adamw_parameter *given = sw_parameter_at(parameters, i % count);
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

sw_status sw_adamw_step(sw_context *context, sw_adamw_parameter *parameters, size_t count) {
    SW_TRY(sw_context_check(context));
    if (count == 0)
        return SW_OK;
    SW_TRY(check_all(context, parameters, count));
    sw_float_mode mode = sw_float_mode_reset();
    sw_fair_lock_acquire(&context->stream_turn);
    sw_status status = check_none_is_shared(context->tensor_store, parameters, count);
    if (status == SW_OK)
        status = sw_update_run(context->tensor_store, parameters, count);
    sw_fair_lock_release(&context->stream_turn);
    sw_float_mode_restore(mode);
    for (size_t i = 0; status == SW_OK && i < count; i++)
        sw_parameter_at(parameters, i)->done = 0;
    return status;
}
