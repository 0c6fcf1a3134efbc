/* Reading a stored table into a table, within a job. */
#ifndef SW_CHECKPOINT_LOAD_TABLE_H
#define SW_CHECKPOINT_LOAD_TABLE_H

#include "checkpoint/format.h"

/* As sw_checkpoint_load_table and _restore_table. The options are whole, with `shards` at least 1.
 */
sw_status sw_load_table(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *stored,
                        const sw_load_options *options, sw_table **table);
sw_status sw_load_into_table(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *stored,
                             const sw_load_options *options, sw_table *table);

#endif
