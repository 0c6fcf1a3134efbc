/* A table's options, as a struct and as text. */
#include <inttypes.h>
#include <stdio.h>

#include "base/sized.h"
#include "kernels/optimizer.h"
#include "table/store.h"

sw_status sw_table_get_options(sw_table *table, sw_table_options *options) {
    SW_TRY(sw_table_check(table));
    sw_gate_enter(&table->gate);
    sw_table_options now = table->spec.options;
    sw_gate_leave(&table->gate);
    return sw_sized_write(options, &now, sizeof now, "sw_table_options");
}

static sw_text default_text(const sw_table_options *options) {
    sw_text made = {"row"};
    double constant = options->default_constant;
    if (options->default_value == SW_DEFAULT_NORMAL) {
        bool standard = options->default_mean == 0 && options->default_std == 0.01;
        snprintf(made.text, sizeof made.text, standard ? "normal" : "normal(%g, %g)",
                 options->default_mean, options->default_std);
    } else if (options->default_value == SW_DEFAULT_UNIFORM) {
        snprintf(made.text, sizeof made.text, "uniform(%g, %g)", options->default_low,
                 options->default_high);
    } else if (options->default_value == SW_DEFAULT_CONSTANT) {
        snprintf(made.text, sizeof made.text,
                 constant == 0   ? "zeros"
                 : constant == 1 ? "ones"
                                 : "%g",
                 constant);
    }
    return made;
}

sw_status sw_table_describe(sw_table *table, char *text, size_t size, size_t *length) {
    SW_TRY(sw_table_check(table));
    if (!text && size > 0)
        return sw_fail(SW_ERROR_ARGUMENT, "`text` is NULL; pass %zu bytes, or a size of 0", size);
    sw_gate_enter(&table->gate);
    sw_table_options options = table->spec.options;
    uint64_t rows = sw_table_rows(table);
    sw_gate_leave(&table->gate);

    sw_text evict = {"None"};
    if (options.evict_filter_value > 0)
        snprintf(evict.text, sizeof evict.text, "%" PRIu64, options.evict_filter_value);
    const char *optimizer = sw_optimizer_name(table->spec.format.optimizer);
    int written = snprintf(
        text, size,
        "Table(key_dtype=%s, value_dtype=%s, value_shape=%s, default_value=%s, "
        "permit_filter_value=%" PRIu64 ", evict_filter_value=%s, optimizer=%s, rows=%" PRIu64 ")",
        sw_dtype_name(options.key_dtype), sw_dtype_name(options.value_dtype),
        sw_shape_text(&options).text, default_text(&options).text, options.permit_filter_value,
        evict.text, optimizer ? optimizer : "None", rows);
    if (length)
        *length = (size_t)written;
    return SW_OK;
}
