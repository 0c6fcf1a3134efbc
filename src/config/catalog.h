/* The one table of settings, which serves the API, the environment, files and flags. */
#ifndef SW_CONFIG_CATALOG_H
#define SW_CONFIG_CATALOG_H

#include <stddef.h>

#include "config/config.h"

enum {
    SW_CATALOG_COUNT = 19
};

typedef struct sw_setting {
    const char *name;
    size_t offset; /* Of its field in sw_config. */
    sw_setting_type type;
    bool read_only;
    bool optional;  /* Text that is unset by default, and is then empty. */
    uint64_t least; /* The range of a size or an integer. A number is a share, in (0, 1]. */
    uint64_t most;
    const char *const *choices; /* Up to a NULL. Text without choices is a path. */
    bool any_text;              /* Unless this is set. */
    /* Optional, for text of another form: sets the field, and keeps nothing of `text`. */
    sw_status (*parse)(const char *text, sw_config *config);
    const char *help; /* With the range: --help and the manual's reference have no other source. */
    /* The default is either a value as a user would write it, or `derive`, told in words. */
    const char *default_text;
    sw_status (*derive)(sw_config *config);
    /* Optional: fits the value to the other settings, and fills the fields that follow from it. */
    sw_status (*settle)(sw_config *config, bool given);
} sw_setting;

/* A setting's `derive` and `settle` read only the settings before it. */
extern const sw_setting sw_catalog[];

/* An unknown name is an error that suggests the nearest one. */
sw_status sw_catalog_find(const char *name, size_t *index);

/* The setting that `name` most likely stands for. */
const sw_setting *sw_catalog_nearest(const char *name);

#endif
