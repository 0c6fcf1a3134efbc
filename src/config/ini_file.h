/* INI files, and settings from one. */
#ifndef SW_CONFIG_INI_FILE_H
#define SW_CONFIG_INI_FILE_H

#include "config/source.h"

typedef sw_status (*sw_ini_visitor)(void *user, const char *name, const char *value);

/* Visits each `name = value`, of any section, until a visit fails. A line that is none fails the
 * call, but only after the rest were visited. `what` is the kind of file, for messages. */
sw_status sw_ini_file_visit(const char *what, const char *path, sw_ini_visitor visit, void *user);

/* Fills an empty source, and leaves it empty on failure. A message names the file and line. */
sw_status sw_ini_file_read(const char *path, sw_source *source);

#endif
