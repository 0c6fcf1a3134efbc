/* Settings from an INI file. */
#ifndef SW_CONFIG_INI_FILE_H
#define SW_CONFIG_INI_FILE_H

#include "config/source.h"

/* Fills an empty source, and leaves it empty on failure. A message names the file and line. */
sw_status sw_ini_file_read(const char *path, sw_source *source);

#endif
