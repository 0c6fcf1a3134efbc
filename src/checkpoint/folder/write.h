/* Writing objects into a folder. */
#ifndef SW_CHECKPOINT_FOLDER_WRITE_H
#define SW_CHECKPOINT_FOLDER_WRITE_H

#include "checkpoint/folder/folder.h"

/* The driver's `write`. */
sw_status sw_folder_write(const sw_save *save);

/* Writes the files only, and gives the manifest that they would have, for the caller to free. */
sw_status sw_folder_write_part(const sw_save *save, char **part);

#endif
