#include "queue/choice.h"

#include <errno.h>
#include <string.h>

#include "queue/file_state.h"

typedef struct choice {
    const sw_queue_options *options;
    sw_engine_starter start;
    void *user;
} choice;

static sw_status try_engine(const choice *self, const sw_engine *engine,
                            const sw_aio_plugin *plugin) {
    int error;
    SW_TRY(self->start(self->user, engine, plugin, &error));
    if (!error)
        return SW_OK;
    bool lacks_files = error == EMFILE || error == ENFILE;
    return sw_fail_errno(SW_ERROR_UNAVAILABLE, error, "cannot start the I/O engine %s: %s; %s",
                         engine->name, sw_errno_text(error).text,
                         lacks_files ? sw_queue_shortage_remedy(error, "") : engine->advice);
}

static sw_status try_each(const choice *self) {
    for (size_t i = 0;; i++) {
        sw_status status = try_engine(self, sw_engine_at(i), NULL);
        const char *next = sw_engine_name(i + 1);
        if (status != SW_ERROR_UNAVAILABLE || !next)
            return status;
        sw_logger_write(&self->options->logger, SW_LOG_WARNING, "%s; falling back to %s",
                        sw_last_error(), next);
    }
}

static sw_status try_built_in(const choice *self) {
    const char *name = self->options->engine;
    if (strcmp(name, "auto") == 0)
        return try_each(self);
    const sw_engine *engine = sw_engine_named(name);
    if (!engine)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "there is no I/O engine '%s'; set aio_engine to auto, io_uring, libaio or "
                       "threads",
                       name);
    sw_status status = try_engine(self, engine, NULL);
    if (status != SW_ERROR_UNAVAILABLE)
        return status;
    return sw_fail_errno(status, sw_last_errno(), "%s; or set aio_engine to auto", sw_last_error());
}

static sw_status try_plugin(const choice *self) {
    const sw_aio_plugin *plugin;
    SW_TRY(sw_engine_load_plugin(self->options->plugin, &plugin));
    return try_engine(self, &sw_engine_plugin, plugin);
}

sw_status sw_engine_choose(const sw_queue_options *options, sw_engine_starter start, void *user) {
    choice self = {options, start, user};
    if (options->plugin && options->plugin[0]) {
        sw_status status = try_plugin(&self);
        if (status != SW_ERROR_UNAVAILABLE)
            return status;
        sw_logger_write(&options->logger, SW_LOG_WARNING,
                        "aio_plugin '%.200s' is not used: %s; falling back to the built-in engine",
                        options->plugin, sw_last_error());
    }
    return try_built_in(&self);
}
