#include "config/settings.h"

#include <pthread.h>

#include "base/os_machine.h"
#include "base/os_memory.h"

struct sw_settings {
    pthread_mutex_t lock;
    sw_source from_caller;
    sw_source from_file;
    bool has_file;
    sw_logger logger;
};

static sw_status check_handle(const sw_settings *settings) {
    if (!settings)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the settings are NULL; make them with sw_settings_create");
    return SW_OK;
}

sw_status sw_settings_create(sw_settings **settings) {
    if (!settings)
        return sw_fail(SW_ERROR_ARGUMENT, "the place for the settings is NULL; pass a pointer");
    *settings = sw_os_allocate(sizeof **settings);
    if (!*settings)
        return SW_ERROR_SYSTEM;
    pthread_mutex_init(&(*settings)->lock, NULL);
    return SW_OK;
}

void sw_settings_close(sw_settings *settings) {
    if (!settings)
        return;
    sw_source_clear(&settings->from_caller);
    sw_source_clear(&settings->from_file);
    pthread_mutex_destroy(&settings->lock);
    sw_os_free(settings);
}

sw_status sw_settings_set(sw_settings *settings, const char *name, const char *value) {
    SW_TRY(check_handle(settings));
    pthread_mutex_lock(&settings->lock);
    sw_status status = sw_source_set(&settings->from_caller, name, value);
    pthread_mutex_unlock(&settings->lock);
    return status;
}

sw_status sw_settings_load(sw_settings *settings, const char *path) {
    SW_TRY(check_handle(settings));
    if (!path)
        return sw_fail(SW_ERROR_ARGUMENT, "the settings file's path is NULL; name an INI file");
    sw_source file = {0};
    SW_TRY(sw_source_load(&file, path));
    pthread_mutex_lock(&settings->lock);
    sw_source_clear(&settings->from_file);
    settings->from_file = file;
    settings->has_file = true;
    pthread_mutex_unlock(&settings->lock);
    return SW_OK;
}

sw_status sw_settings_set_logger(sw_settings *settings, sw_log_callback callback, void *user) {
    SW_TRY(check_handle(settings));
    pthread_mutex_lock(&settings->lock);
    settings->logger = (sw_logger){.callback = callback, .user = user};
    pthread_mutex_unlock(&settings->lock);
    return SW_OK;
}

static sw_status fill_from_default_file(sw_source *merged) {
    const char *path = sw_os_variable("STEPWELL_CONFIG");
    if (!path)
        return SW_OK;
    sw_source file = {0};
    sw_status status = sw_source_load(&file, path);
    if (status != SW_OK)
        return sw_fail_errno(status, sw_last_errno(),
                             "the environment variable STEPWELL_CONFIG: %s", sw_last_error());
    status = sw_source_fill(merged, &file);
    sw_source_clear(&file);
    return status;
}

static sw_status merge(const sw_settings *settings, sw_source *merged, sw_logger *logger) {
    *logger = settings->logger;
    SW_TRY(sw_source_fill(merged, &settings->from_caller));
    SW_TRY(sw_source_fill_from_environment(merged, logger));
    return settings->has_file ? sw_source_fill(merged, &settings->from_file)
                              : fill_from_default_file(merged);
}

sw_status sw_settings_merge(const sw_settings *settings, sw_source *merged, sw_logger *logger) {
    if (!settings)
        return merge(&(sw_settings){.has_file = false}, merged, logger);
    pthread_mutex_t *lock = (pthread_mutex_t *)&settings->lock;
    pthread_mutex_lock(lock);
    sw_status status = merge(settings, merged, logger);
    pthread_mutex_unlock(lock);
    return status;
}
