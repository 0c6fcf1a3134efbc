/* The values that one source gives: the caller, the environment or a file. */
#ifndef SW_CONFIG_SOURCE_H
#define SW_CONFIG_SOURCE_H

#include "config/catalog.h"

/* Checked text for each setting of the catalog, or NULL. A zeroed source is empty. */
typedef struct sw_source {
    char *texts[SW_CATALOG_COUNT];
} sw_source;

/* Checks and copies a value. A failure changes nothing. */
sw_status sw_source_set(sw_source *source, const char *name, const char *value);

/* Fills an empty source from an INI file, and leaves it empty on failure. */
sw_status sw_source_load(sw_source *source, const char *path);

/* Copies from `weaker` the values that `source` lacks. */
sw_status sw_source_fill(sw_source *source, const sw_source *weaker);

/* Likewise from the environment. Warns of variables that look like a misspelt setting. */
sw_status sw_source_fill_from_environment(sw_source *source, const sw_logger *logger);

/* Leaves the source empty. */
void sw_source_clear(sw_source *source);

#endif
