#include "checkpoint/encoding/description.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/os_memory.h"
#include "kernels/optimizer.h"

sw_status sw_description_check_version(const json_t *root, const char *path) {
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    if (version < 1)
        return sw_fail(SW_ERROR_CORRUPT, "'%s' states no format version; restore it from a copy",
                       path);
    if (version > SW_FORMAT_VERSION)
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "'%s' has format version %" JSON_INTEGER_FORMAT ", and Stepwell %s knows "
                       "only up to version %d; use a newer release",
                       path, version, sw_version(), SW_FORMAT_VERSION);
    return SW_OK;
}

sw_row_format sw_description_format(const sw_stored *table) {
    uint64_t dim = 1;
    for (size_t axis = 0; axis < table->info.rank; axis++)
        dim *= table->shape[axis];
    return sw_row_format_make((uint32_t)dim, table->info.dtype, table->optimizer.kind);
}

/* A row's padding is less than its key. */
static double least_bytes_of(const sw_stored *object) {
    if (object->info.kind != SW_OBJECT_TABLE)
        return (double)object->info.bytes;
    uint64_t rows = sw_max(object->listed_rows, object->most_rows);
    uint64_t counts = sw_excess(sw_max(object->listed_keys, object->most_keys), rows);
    return (double)rows * sw_description_format(object).row_bytes +
           (double)counts * sizeof(int64_t);
}

sw_status sw_description_check_sizes(const sw_checkpoint *checkpoint, sw_stored *const *objects,
                                     size_t count, uint64_t bytes) {
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        total += least_bytes_of(objects[i]);
        if (total > (double)bytes)
            return sw_objects_fail(checkpoint, "with '%.200s' it has more data than its files hold",
                                   objects[i]->info.name);
    }
    return SW_OK;
}

/* Writing */

/* JSON has no numbers that are not finite. */
static json_t *make_real(double value) {
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
}

static json_t *make_default_value(const sw_spec *spec) {
    const sw_table_options *options = &spec->options;
    if (options->default_value == SW_DEFAULT_NORMAL)
        return json_pack("{s:s,s:f,s:f}", "kind", "normal", "mean", options->default_mean, "std",
                         options->default_std);
    if (options->default_value == SW_DEFAULT_UNIFORM)
        return json_pack("{s:s,s:f,s:f}", "kind", "uniform", "low", options->default_low, "high",
                         options->default_high);
    if (options->default_value == SW_DEFAULT_CONSTANT)
        return json_pack("{s:s,s:o}", "kind", "constant", "value",
                         make_real(options->default_constant));
    json_t *values = json_array();
    for (size_t i = 0; i < spec->format.dim; i++)
        values = sw_json_append(values, make_real(options->default_row[i]));
    return json_pack("{s:s,s:o}", "kind", "row", "values", values);
}

static json_t *make_optimizer(sw_optimizer optimizer) {
    if (optimizer.kind == SW_OPTIMIZER_NONE)
        return json_null();
    json_t *made = json_pack("{s:s,s:b}", "kind", sw_optimizer_name(optimizer.kind), "maximize",
                             optimizer.maximize);
    double *value;
    const char *name;
    for (size_t i = 0; (name = sw_optimizer_field(&optimizer, i, &value)); i++) {
        if (json_object_set_new(made, name, json_real(*value)) != 0) {
            json_decref(made);
            return NULL;
        }
    }
    return made;
}

static const char *const role_names[] = {
    [SW_ROLE_OTHER] = "other",           [SW_ROLE_PARAMETER] = "parameter",
    [SW_ROLE_GRADIENT] = "gradient",     [SW_ROLE_OPTIMIZER_STATE] = "optimizer_state",
    [SW_ROLE_ACTIVATION] = "activation",
};

/* Jansson would leave an optional member out if it got no memory for it. */
static json_t *describe_array(const sw_item *item) {
    return json_pack(item->is_tensor ? "{s:s,s:s,s:s,s:o,s:s}" : "{s:s,s:s,s:s,s:o}", "name",
                     item->name, "kind", item->is_tensor ? "tensor" : "array", "dtype",
                     sw_dtype_name(item->dtype), "shape",
                     sw_json_make_shape(item->rank, item->shape), "role", role_names[item->role]);
}

json_t *sw_description_make(const sw_item *item) {
    if (!item->table)
        return describe_array(item);
    const sw_spec *spec = &item->table->spec;
    const sw_table_options *options = &spec->options;
    /* Many readers of JSON lose the digits of a number past 2^53. */
    char seed[sizeof "18446744073709551615"];
    snprintf(seed, sizeof seed, "%" PRIu64, options->seed);
    json_t *settings =
        json_pack("{s:s,s:o,s:s,s:I,s:I,s:s,s:o}", "key_dtype", sw_dtype_name(options->key_dtype),
                  "default_value", make_default_value(spec), "missing_value",
                  options->missing_value == SW_MISSING_ZEROS ? "zeros" : "default",
                  "permit_filter_value", (json_int_t)options->permit_filter_value,
                  "evict_filter_value", (json_int_t)options->evict_filter_value, "seed", seed,
                  "optimizer", make_optimizer(spec->optimizer));
    return json_pack("{s:s,s:s,s:s,s:o,s:o}", "name", item->name, "kind", "table", "dtype",
                     sw_dtype_name(options->value_dtype), "shape",
                     sw_json_make_shape(options->value_rank, options->value_shape), "settings",
                     settings);
}

/* Reading */

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool read_real(const json_t *number, double *value) {
    const char *text = json_string_value(number);
    *value = !text                       ? json_number_value(number)
             : strcmp(text, "inf") == 0  ? INFINITY
             : strcmp(text, "-inf") == 0 ? -INFINITY
                                         : NAN;
    return json_is_number(number) || (text && (isinf(*value) || strcmp(text, "nan") == 0));
}

static bool read_real_at(const json_t *object, const char *key, double *value) {
    return read_real(json_object_get(object, key), value);
}

static bool read_default_value(const json_t *given, sw_stored *table) {
    sw_table_options *options = &table->options;
    const char *kind = text_at(given, "kind");
    if (strcmp(kind, "normal") == 0)
        return read_real_at(given, "mean", &options->default_mean) &&
               read_real_at(given, "std", &options->default_std);
    if (strcmp(kind, "uniform") == 0) {
        options->default_value = SW_DEFAULT_UNIFORM;
        return read_real_at(given, "low", &options->default_low) &&
               read_real_at(given, "high", &options->default_high);
    }
    if (strcmp(kind, "constant") == 0) {
        options->default_value = SW_DEFAULT_CONSTANT;
        return read_real_at(given, "value", &options->default_constant);
    }
    options->default_value = SW_DEFAULT_ROW;
    options->default_row = table->default_row;
    const json_t *values = json_object_get(given, "values");
    bool whole =
        strcmp(kind, "row") == 0 && json_array_size(values) == sw_description_format(table).dim;
    for (size_t i = 0; whole && i < json_array_size(values); i++) {
        double value;
        whole = read_real(json_array_get(values, i), &value);
        table->default_row[i] = (float)value;
    }
    return whole;
}

static bool read_optimizer(const json_t *given, sw_stored *table) {
    sw_optimizer_kind kind = SW_OPTIMIZER_SGD;
    while (sw_optimizer_name(kind) && strcmp(sw_optimizer_name(kind), text_at(given, "kind")) != 0)
        kind++;
    if (!sw_optimizer_name(kind))
        return json_is_null(given);
    sw_optimizer *optimizer = &table->optimizer;
    table->options.optimizer = optimizer;
    bool whole = sw_optimizer_init(optimizer, sizeof *optimizer, kind) == SW_OK;
    optimizer->maximize = json_is_true(json_object_get(given, "maximize"));
    double *value;
    const char *name;
    for (size_t i = 0; whole && (name = sw_optimizer_field(optimizer, i, &value)); i++)
        whole = read_real_at(given, name, value);
    return whole;
}

static bool read_seed(const char *text, uint64_t *seed) {
    errno = 0;
    *seed = strtoull(text, NULL, 10);
    return *text && !text[strspn(text, "0123456789")] && errno == 0;
}

/* The first setting that cannot be read, or NULL. */
static const char *read_settings(const json_t *given, sw_stored *table) {
    sw_table_options *options = &table->options;
    const char *missing = text_at(given, "missing_value");
    options->missing_value = strcmp(missing, "zeros") == 0 ? SW_MISSING_ZEROS : SW_MISSING_DEFAULT;
    if (options->missing_value == SW_MISSING_DEFAULT && strcmp(missing, "default") != 0)
        return "missing_value";
    if (!sw_dtype_named(text_at(given, "key_dtype"), &options->key_dtype))
        return "key_dtype";
    if (!read_default_value(json_object_get(given, "default_value"), table))
        return "default_value";
    if (!sw_json_count(given, "permit_filter_value", &options->permit_filter_value))
        return "permit_filter_value";
    if (!sw_json_count(given, "evict_filter_value", &options->evict_filter_value))
        return "evict_filter_value";
    if (!read_seed(text_at(given, "seed"), &options->seed))
        return "seed";
    return read_optimizer(json_object_get(given, "optimizer"), table) ? NULL : "optimizer";
}

static sw_status read_table(const sw_checkpoint *checkpoint, const json_t *settings,
                            sw_stored *table) {
    size_t dim =
        json_array_size(json_object_get(json_object_get(settings, "default_value"), "values"));
    if (dim > 0 && !(table->default_row = sw_os_allocate(dim * sizeof(float))))
        return SW_ERROR_SYSTEM;
    const char *fault = read_settings(settings, table);
    if (fault)
        return sw_objects_fail(checkpoint, "'%.200s' has no valid %s", table->info.name, fault);
    sw_spec spec;
    if (sw_spec_read(&table->options, &spec) != SW_OK)
        return sw_objects_fail(checkpoint, "no table has the settings of '%.200s' (%s)",
                               table->info.name, sw_last_error());
    return SW_OK;
}

static bool read_shape(const json_t *list, uint64_t shape[SW_MAX_ARRAY_RANK]) {
    bool whole = json_is_array(list) && json_array_size(list) <= SW_MAX_ARRAY_RANK;
    for (size_t axis = 0; whole && axis < json_array_size(list); axis++) {
        whole = json_is_integer(json_array_get(list, axis));
        shape[axis] = (uint64_t)json_integer_value(json_array_get(list, axis));
    }
    return whole;
}

static sw_role read_role(const json_t *entry) {
    for (sw_role role = 0; role < SW_COUNT_OF(role_names); role++)
        if (strcmp(text_at(entry, "role"), role_names[role]) == 0)
            return role;
    return SW_ROLE_OTHER;
}

sw_status sw_description_read(sw_checkpoint *checkpoint, const json_t *entry, sw_stored **added) {
    const char *name = json_string_value(json_object_get(entry, "name"));
    if (!name || sw_objects_find(checkpoint, name))
        return sw_objects_fail(checkpoint, "object %zu has no name of its own",
                               checkpoint->info.objects + 1);
    sw_object_kind kind = 0;
    while (sw_kind_name(kind) && strcmp(sw_kind_name(kind), text_at(entry, "kind")) != 0)
        kind++;
    const json_t *axes = json_object_get(entry, "shape");
    sw_dtype dtype;
    uint64_t shape[SW_MAX_ARRAY_RANK];
    if (!sw_kind_name(kind) || !sw_dtype_named(text_at(entry, "dtype"), &dtype) ||
        !read_shape(axes, shape))
        return sw_objects_fail(checkpoint, "'%.200s' has no valid kind, dtype or shape", name);
    SW_TRY(sw_objects_add(checkpoint, name, kind, dtype, json_array_size(axes), shape, added));
    (*added)->entry = entry;
    (*added)->info.role = kind == SW_OBJECT_TENSOR ? read_role(entry) : SW_ROLE_OTHER;
    return kind == SW_OBJECT_TABLE
               ? read_table(checkpoint, json_object_get(entry, "settings"), *added)
               : SW_OK;
}
