/* Some of a table's keys as tensors of one safetensors file, a column each, streamed side by side.
 *
 * Keys without a row come first, so that a load makes room before it takes any. A file has only the
 * columns that hold something. */
#ifndef SW_CHECKPOINT_ENCODING_COLUMNS_H
#define SW_CHECKPOINT_ENCODING_COLUMNS_H

#include "checkpoint/files/safetensors.h"
#include "checkpoint/format.h"

/* Wider types come first, so that each tensor is aligned. */
typedef enum sw_column {
    SW_COLUMN_KEYS,
    SW_COLUMN_COUNTED_KEYS,
    SW_COLUMN_COUNTS,
    SW_COLUMN_COUNTED_AGES,
    SW_COLUMN_AGES,
    SW_COLUMN_STATE,
    SW_COLUMN_VALUES,
    SW_COLUMNS
} sw_column;

/* The tensors that hold `size` keys of a table; those that it lacks have no name. */
typedef struct sw_columns {
    sw_snapshot_size size;
    sw_row_format format;
    sw_dtype key_dtype;
    sw_safetensors_entry tensors[SW_COLUMNS];
    uint64_t shapes[SW_COLUMNS][1 + SW_MAX_VALUE_RANK];
    char names[];
} sw_columns;

/* Each name starts with `prefix`. The result is freed with sw_os_free. */
sw_status sw_columns_create(const sw_table_options *options, const sw_row_format *format,
                            const char *prefix, sw_snapshot_size size, sw_columns **columns);

bool sw_column_is_of_rows(sw_column column);

/* Shares `memory` among the streams of the columns that `entries` has, by their sizes. */
void sw_columns_share(const sw_safetensors_entry *const entries[SW_COLUMNS], sw_buffer memory,
                      sw_buffer shares[SW_COLUMNS]);

/* Writing */

/* A table on its way into one file after another. Start with only the first two fields set. */
typedef struct sw_table_source {
    const sw_item *item;
    bool unsaved_only;
    sw_walk walk; /* While its table is set. */
} sw_table_source;

/* Fills the file's columns with the source's next keys, and counts their rows as progress. */
sw_status sw_columns_write(const sw_save *save, sw_table_source *source, const sw_columns *columns,
                           sw_safetensors *file);

void sw_table_source_end(sw_table_source *source);

/* Reading */

typedef struct sw_provenance {
    uint32_t shard; /* That wrote the file. */
    uint32_t shards;
    uint64_t ticks_since; /* From then to the shard's last save. */
} sw_provenance;

sw_status sw_columns_read(const sw_safetensors *file, const sw_columns *columns,
                          sw_provenance provenance, sw_loading *loading);

/* Checks that the file has a tensor like `wanted`, and gives it. */
sw_status sw_safetensors_expect(const sw_safetensors *file, const sw_safetensors_entry *wanted,
                                const sw_safetensors_entry **found);

#endif
