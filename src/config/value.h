/* A setting's value, from text and back, the same in every locale. */
#ifndef SW_CONFIG_VALUE_H
#define SW_CONFIG_VALUE_H

#include "config/catalog.h"

/* Checks `text` and stores its value in the setting's field. A path's field points into `text`. */
sw_status sw_value_parse(const sw_setting *setting, const char *text, sw_config *config);

/* The setting's field as text that sw_value_parse accepts, which the caller frees with sw_os_free.
 * A text field is pointed at that copy. */
sw_status sw_value_keep(const sw_setting *setting, sw_config *config, char **text);

/* Decimal digits, with blanks around them allowed. A number too large gives UINT64_MAX. */
bool sw_parse_integer(const char *text, uint64_t *value);

/* Enough digits to read back as the same double. */
sw_text sw_number_text(double number);

/* The `parse` of the setting `device`. */
sw_status sw_parse_device(const char *text, sw_config *config);

#endif
