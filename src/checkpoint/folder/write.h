/* Writing objects into a folder. */
#ifndef SW_CHECKPOINT_FOLDER_WRITE_H
#define SW_CHECKPOINT_FOLDER_WRITE_H

#include "checkpoint/folder/folder.h"

/* The driver's `write`. */
sw_status sw_folder_write(const sw_save *save);

/* Files that wait for a commit. */
typedef struct sw_part {
    char *text; /* The manifest that they would have, or NULL if there is no part. */
    int holder; /* Keeps other saves and compactions from removing them. */
} sw_part;

/* Writes the files only. `part` must be empty, and stays so after a failure. */
sw_status sw_folder_write_part(const sw_save *save, sw_part *part);

/* Empties the part, and leaves its files to the next change of their folder. */
void sw_part_drop(sw_part *part);

#endif
