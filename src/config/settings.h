/* What the user asked for, from every source. */
#ifndef SW_CONFIG_SETTINGS_H
#define SW_CONFIG_SETTINGS_H

#include "config/source.h"

/* Fills an empty source with the caller's values, then the environment's, then the file's. The
 * caller clears it, after a failure too. `settings` may be NULL. */
sw_status sw_settings_merge(const sw_settings *settings, sw_source *merged, sw_logger *logger);

#endif
