#include "config/config.h"

#include "base/os_machine.h"
#include "base/os_memory.h"
#include "config/settings.h"
#include "config/text.h"
#include "config/value.h"

/* A config with the strings that it owns. */
typedef struct owner {
    sw_config config; /* First, so that its address is the owner's. */
    sw_source in_force;
    char *isa;
} owner;

/* `given` is the user's text, or NULL. Another setting's rule fills a read-only field. */
static sw_status decide(const sw_setting *setting, const char *given, sw_config *config) {
    if (setting->read_only)
        return SW_OK;
    if (!given && setting->derive)
        SW_TRY(setting->derive(config));
    else if (given)
        SW_TRY(sw_value_parse(setting, given, config));
    else
        SW_TRY(sw_value_parse(setting, setting->optional ? "" : setting->default_text, config));
    return setting->settle ? setting->settle(config, given != NULL) : SW_OK;
}

static sw_status resolve(const sw_source *given, owner *self) {
    for (size_t i = 0; i < SW_CATALOG_COUNT; i++) {
        SW_TRY(decide(&sw_catalog[i], given->texts[i], &self->config));
        SW_TRY(sw_value_keep(&sw_catalog[i], &self->config, &self->in_force.texts[i]));
    }
    const char *isa = sw_os_variable("STEPWELL_ISA");
    if (isa)
        SW_TRY(sw_copy_text(isa, &self->isa));
    self->config.isa = self->isa;
    return SW_OK;
}

sw_status sw_config_create(const sw_settings *settings, sw_config **config) {
    owner *self = sw_os_allocate(sizeof *self);
    if (!self)
        return SW_ERROR_SYSTEM;
    sw_source given = {0};
    sw_status status = sw_settings_merge(settings, &given, &self->config.logger);
    if (status == SW_OK)
        status = resolve(&given, self);
    sw_source_clear(&given);
    if (status == SW_OK)
        *config = &self->config;
    else
        sw_config_close(&self->config);
    return status;
}

void sw_config_close(sw_config *config) {
    owner *self = (owner *)config;
    if (!self)
        return;
    sw_source_clear(&self->in_force);
    sw_os_free(self->isa);
    sw_os_free(self);
}

sw_status sw_config_set_device_budget(sw_config *config, uint64_t bytes) {
    size_t index;
    SW_TRY(sw_catalog_find("device_mem_size", &index));
    char **text = &((owner *)config)->in_force.texts[index];
    sw_os_free(*text);
    *text = NULL;
    config->device_mem_size = bytes;
    return sw_value_keep(&sw_catalog[index], config, text);
}

sw_status sw_config_text(const sw_config *config, const char *name, const char **value) {
    size_t index;
    SW_TRY(sw_catalog_find(name, &index));
    if (!value)
        return sw_fail(SW_ERROR_ARGUMENT, "the place for the value of %s is NULL; pass a pointer",
                       sw_catalog[index].name);
    *value = ((const owner *)config)->in_force.texts[index];
    return SW_OK;
}
