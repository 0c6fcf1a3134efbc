#include "config/source.h"

#include <stdio.h>
#include <string.h>

#include "base/os_machine.h"
#include "base/os_memory.h"
#include "config/ini_file.h"
#include "config/text.h"
#include "config/value.h"

#define PREFIX "STEPWELL_"

enum {
    MOST_TYPING_ERRORS = 2
};

sw_status sw_source_set(sw_source *source, const char *name, const char *value) {
    size_t index;
    SW_TRY(sw_catalog_find(name, &index));
    const sw_setting *setting = &sw_catalog[index];
    if (setting->read_only)
        return sw_fail(SW_ERROR_ARGUMENT, "%s is read-only (it tells %s); leave it out",
                       setting->name, setting->help);
    if (!value)
        return sw_fail(SW_ERROR_ARGUMENT, "the value of %s is NULL; pass it as text",
                       setting->name);
    sw_config trial;
    SW_TRY(sw_value_parse(setting, value, &trial));
    char *copy;
    SW_TRY(sw_copy_text(value, &copy));
    sw_os_free(source->texts[index]);
    source->texts[index] = copy;
    return SW_OK;
}

static sw_status set_setting(void *source, const char *name, const char *value) {
    return sw_source_set(source, name, value);
}

sw_status sw_source_load(sw_source *source, const char *path) {
    sw_status status = sw_ini_file_visit("the settings file", path, set_setting, source);
    if (status != SW_OK)
        sw_source_clear(source);
    return status;
}

sw_status sw_source_fill(sw_source *source, const sw_source *weaker) {
    for (size_t i = 0; i < SW_CATALOG_COUNT; i++)
        if (!source->texts[i] && weaker->texts[i])
            SW_TRY(sw_copy_text(weaker->texts[i], &source->texts[i]));
    return SW_OK;
}

static sw_text variable_of(const sw_setting *setting) {
    sw_text variable;
    snprintf(variable.text, sizeof variable.text, PREFIX "%s", setting->name);
    for (char *letter = variable.text; *letter; letter++)
        if (*letter >= 'a' && *letter <= 'z')
            *letter = (char)(*letter - 'a' + 'A');
    return variable;
}

/* Other programs and later releases may use the prefix too, so an unknown name is no error. */
static void warn_if_misspelt(const char *entry, const sw_logger *logger) {
    if (strncmp(entry, PREFIX, strlen(PREFIX)) != 0)
        return;
    sw_text typed;
    snprintf(typed.text, sizeof typed.text, "%.*s", (int)strcspn(entry, "="), entry);
    sw_text meant = variable_of(sw_catalog_nearest(typed.text + strlen(PREFIX)));
    if (strcmp(typed.text, meant.text) != 0 &&
        sw_word_distance(typed.text, meant.text) <= MOST_TYPING_ERRORS)
        sw_logger_write(logger, SW_LOG_WARNING,
                        "the environment variable %s is ignored; did you mean %s?", typed.text,
                        meant.text);
}

sw_status sw_source_fill_from_environment(sw_source *source, const sw_logger *logger) {
    for (size_t i = 0; sw_os_environment_entry(i); i++)
        warn_if_misspelt(sw_os_environment_entry(i), logger);
    for (size_t i = 0; i < SW_CATALOG_COUNT; i++) {
        sw_text variable = variable_of(&sw_catalog[i]);
        const char *value = sw_os_variable(variable.text);
        if (source->texts[i] || !value)
            continue;
        sw_status status = sw_source_set(source, sw_catalog[i].name, value);
        if (status != SW_OK)
            return sw_fail_errno(status, sw_last_errno(), "the environment variable %s: %s",
                                 variable.text, sw_last_error());
    }
    return SW_OK;
}

void sw_source_clear(sw_source *source) {
    for (size_t i = 0; i < SW_CATALOG_COUNT; i++)
        sw_os_free(source->texts[i]);
    *source = (sw_source){0};
}
