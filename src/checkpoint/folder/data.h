/* Writing a folder's data files, each of bounded size, and the references to them. */
#ifndef SW_CHECKPOINT_FOLDER_DATA_H
#define SW_CHECKPOINT_FOLDER_DATA_H

#include "checkpoint/folder/folder.h"

/* Writes all of a table, or with `unsaved` that many keys that have changed, and appends the save
 * to `saves`, dated `clock`. */
sw_status sw_data_write_table(const sw_save *save, sw_folder *folder, const sw_item *item,
                              const sw_snapshot_size *unsaved, uint64_t clock, json_t *saves);

/* Writes the save's arrays and tensors that are in `entries`, a map from their names, and have no
 * "files" there yet. It gives them those. */
sw_status sw_data_write_arrays(const sw_save *save, sw_folder *folder, const json_t *entries);

#endif
