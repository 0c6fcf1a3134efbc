/* Settings for a context, by name and as text.
 *
 * A value set here beats the environment (STEPWELL_ and the name in capitals), which beats an INI
 * file (sw_settings_load, else STEPWELL_CONFIG), which beats the default. A size is bytes, or a
 * decimal number with K, M, G or T, optionally followed by B or iB, in any case; all are powers of
 * 1024. */
#ifndef STEPWELL_SETTINGS_H
#define STEPWELL_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sw_settings sw_settings;

/* Makes an empty set of settings, which the caller closes. */
SW_API sw_status sw_settings_create(sw_settings **settings);

/* Frees the settings. Contexts made from them are not affected. NULL is ignored. */
SW_API void sw_settings_close(sw_settings *settings);

/* Sets one value. An unknown name is an error that suggests the nearest one. A failure changes
 * nothing. */
SW_API sw_status sw_settings_set(sw_settings *settings, const char *name, const char *value);

/* Reads `name = value` lines from an INI file, in place of STEPWELL_CONFIG's. Blocks while it
 * reads. A failure changes nothing. */
SW_API sw_status sw_settings_load(sw_settings *settings, const char *path);

/* Reads a size as the settings do. `name` is what to call it in a message. */
SW_API sw_status sw_size_parse(const char *name, const char *text, uint64_t *bytes);

typedef enum sw_log_level {
    SW_LOG_INFO = 0,
    SW_LOG_WARNING = 1,
} sw_log_level;

/* Runs within a call of the program's, on any of its threads but never on the library's own. It
 * must not call the library. `message` lasts only for the call. */
typedef void (*sw_log_callback)(void *user, sw_log_level level, const char *message);

/* Sends the notes and warnings of contexts made from these settings to `callback`. Without one
 * they are dropped. `user` must outlive those contexts. */
SW_API sw_status sw_settings_set_logger(sw_settings *settings, sw_log_callback callback,
                                        void *user);

typedef enum sw_setting_type {
    SW_SETTING_SIZE = 0,
    SW_SETTING_INTEGER = 1,
    SW_SETTING_NUMBER = 2,
    SW_SETTING_BOOLEAN = 3,
    SW_SETTING_TEXT = 4,
} sw_setting_type;

/* The strings are static. */
typedef struct sw_setting_info {
    size_t size; /* Set by the caller to sizeof(sw_setting_info). */
    const char *name;
    const char *help;
    const char *default_help; /* The default, in words where it depends on the machine. */
    sw_setting_type type;
    bool read_only;
} sw_setting_info;

/* How many settings there are. */
SW_API size_t sw_setting_count(void);

/* Describes setting number `index`, counted from 0. */
SW_API sw_status sw_setting_describe(size_t index, sw_setting_info *info);

#ifdef __cplusplus
}
#endif

#endif
