/* A table's options, checked, and what follows from them. */
#ifndef SW_TABLE_OPTIONS_H
#define SW_TABLE_OPTIONS_H

#include "base/error.h"
#include "kernels/row_format.h"

typedef struct sw_spec {
    sw_table_options options; /* Its pointers are the caller's until a table takes it over. */
    sw_optimizer optimizer;
    sw_row_format format;
    bool random; /* Whether first values are drawn, by `initializer`. */
    sw_initializer initializer;
} sw_spec;

sw_status sw_spec_read(const sw_table_options *options, sw_spec *spec);

/* "[2, 3]". The options must have been checked. */
sw_text sw_shape_text(const sw_table_options *options);

#endif
