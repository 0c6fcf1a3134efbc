#include "table/options.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/error.h"
#include "base/sized.h"
#include "kernels/optimizer.h"

#define MOST_ELEMENTS ((size_t)1 << 26)

static sw_table_options default_options(size_t dim) {
    return (sw_table_options){
        .size = sizeof(sw_table_options),
        .value_rank = 1,
        .value_shape = {dim},
        .key_dtype = SW_INT64,
        .value_dtype = SW_FLOAT32,
        .default_value = SW_DEFAULT_NORMAL,
        .missing_value = SW_MISSING_DEFAULT,
        .default_std = 0.01,
        .default_high = 1,
        .permit_filter_value = 1,
    };
}

sw_status sw_table_options_init(sw_table_options *options, size_t size, size_t dim) {
    /* No release's options end before `optimizer`. Such a size is likely a dim. */
    if (size <= offsetof(sw_table_options, optimizer) || size > sizeof *options)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "`size` is %zu, but a sw_table_options of Stepwell %s has %zu bytes; pass "
                       "its sizeof before the dim, and use no older release than the headers'",
                       size, sw_version(), sizeof *options);
    sw_table_options defaults = default_options(dim);
    return sw_sized_init(options, size, &defaults, sizeof defaults, "sw_table_options");
}

static sw_status count_elements(const sw_table_options *options, size_t *dim) {
    if (options->value_rank > SW_MAX_VALUE_RANK)
        return sw_fail(SW_ERROR_ARGUMENT, "value_rank is %zu; use at most %d", options->value_rank,
                       SW_MAX_VALUE_RANK);
    *dim = 1;
    for (size_t axis = 0; axis < options->value_rank; axis++) {
        size_t length = options->value_shape[axis];
        if (length == 0 || length > MOST_ELEMENTS / *dim)
            return sw_fail(SW_ERROR_ARGUMENT,
                           "value_shape[%zu] is %zu; give a row from 1 to %s elements", axis,
                           length, sw_count_text(MOST_ELEMENTS).text);
        *dim *= length;
    }
    return SW_OK;
}

static sw_status check_choices(const sw_table_options *options) {
    if (options->key_dtype != SW_INT32 && options->key_dtype != SW_INT64)
        return sw_fail(
            SW_ERROR_ARGUMENT,
            "key_dtype is %d; use SW_INT32 or SW_INT64, and start from sw_table_options_init",
            (int)options->key_dtype);
    if ((unsigned)options->value_dtype > SW_BFLOAT16)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "value_dtype is %d; use SW_FLOAT32, SW_FLOAT16 or SW_BFLOAT16",
                       (int)options->value_dtype);
    if ((unsigned)options->missing_value > SW_MISSING_ZEROS)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "missing_value is %d; use SW_MISSING_DEFAULT or SW_MISSING_ZEROS",
                       (int)options->missing_value);
    if (options->permit_filter_value < 1 || options->permit_filter_value > SW_MAX_FILTER_VALUE)
        return sw_fail(SW_ERROR_ARGUMENT, "permit_filter_value is %" PRIu64 "; use 1 to %d",
                       options->permit_filter_value, SW_MAX_FILTER_VALUE);
    if (options->evict_filter_value > SW_MAX_FILTER_VALUE)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "evict_filter_value is %" PRIu64 "; use 1 to %d, or 0 for never",
                       options->evict_filter_value, SW_MAX_FILTER_VALUE);
    return SW_OK;
}

static bool set_initializer(sw_spec *spec, double offset, double scale) {
    if (!(fabs(offset) <= FLT_MAX && scale >= 0 && scale <= FLT_MAX))
        return false;
    spec->random = true;
    spec->initializer = (sw_initializer){spec->options.seed, spec->options.default_value,
                                         (float)offset, (float)scale};
    return true;
}

static sw_status read_default_value(sw_spec *spec) {
    const sw_table_options *options = &spec->options;
    switch (options->default_value) {
    case SW_DEFAULT_NORMAL:
        if (set_initializer(spec, options->default_mean, options->default_std))
            return SW_OK;
        return sw_fail(SW_ERROR_ARGUMENT,
                       "default_mean is %g and default_std is %g; both must be finite in float32, "
                       "and default_std at least 0",
                       options->default_mean, options->default_std);
    case SW_DEFAULT_UNIFORM:
        if (set_initializer(spec, options->default_low,
                            options->default_high - options->default_low))
            return SW_OK;
        return sw_fail(SW_ERROR_ARGUMENT,
                       "default_low is %g and default_high is %g; both must be finite in float32, "
                       "and in that order",
                       options->default_low, options->default_high);
    case SW_DEFAULT_CONSTANT:
        return SW_OK;
    case SW_DEFAULT_ROW:
        if (options->default_row)
            return SW_OK;
        return sw_fail(SW_ERROR_ARGUMENT, "default_row is NULL; SW_DEFAULT_ROW needs one");
    }
    return sw_fail(SW_ERROR_ARGUMENT, "default_value is %d; use one of SW_DEFAULT_*",
                   (int)options->default_value);
}

sw_status sw_spec_read(const sw_table_options *options, sw_spec *spec) {
    *spec = (sw_spec){.options = default_options(0)};
    SW_TRY(sw_sized_read(&spec->options, sizeof spec->options, options, "sw_table_options"));
    size_t dim;
    SW_TRY(count_elements(&spec->options, &dim));
    SW_TRY(check_choices(&spec->options));
    SW_TRY(read_default_value(spec));
    SW_TRY(sw_optimizer_read(spec->options.optimizer, &spec->optimizer));
    spec->format =
        sw_row_format_make((uint32_t)dim, spec->options.value_dtype, spec->optimizer.kind);
    return SW_OK;
}

/* The lengths multiply to at most 2^26, so their digits always fit. */
sw_text sw_shape_text(const sw_table_options *options) {
    sw_text made = {"["};
    size_t at = 1;
    for (size_t axis = 0; axis < options->value_rank; axis++)
        at += (size_t)snprintf(made.text + at, sizeof made.text - at, "%s%zu", axis ? ", " : "",
                               options->value_shape[axis]);
    made.text[at] = ']';
    return made;
}
