/* Reading the `name = value` lines of an INI file. */
#ifndef SW_CONFIG_INI_FILE_H
#define SW_CONFIG_INI_FILE_H

#include <stepwell/status.h>

typedef sw_status (*sw_ini_visitor)(void *user, const char *name, const char *value);

/* Visits each `name = value`, of any section, until a visit fails. A line that is none fails the
 * call, but only after the rest were visited. A message names the file and line; `what` is the
 * kind of file. */
sw_status sw_ini_file_visit(const char *what, const char *path, sw_ini_visitor visit, void *user);

#endif
