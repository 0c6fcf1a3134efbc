/* stepwell doctor: what this machine offers, and what a context would use.
 *
 * The findings are gathered as JSON, and the text is printed from that, so the two always agree. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stepwell/stepwell.h>

#include "common/message.h"
#include "common/text.h"
#include "subcommands/doctor/ascend.h"
#include "subcommands/subcommands.h"
#include "terminal/json.h"

static json_t *probe_capabilities(void) {
    json_t *list = json_array();
    for (size_t i = 0; i < sw_capability_count(); i++) {
        sw_capability found = {.size = sizeof found, .kind = "unknown", .name = "unknown"};
        bool probed = sw_capability_probe(i, &found) == SW_OK;
        json_t *detail = text_value(probed ? found.detail : sw_last_error());
        json_array_append_new(list, json_pack("{s:s, s:s, s:b, s:o}", "kind", found.kind, "name",
                                              found.name, "available", probed && found.available,
                                              "detail", detail));
    }
    return list;
}

static json_t *setting_value(sw_setting_type type, const char *text) {
    if (type == SW_SETTING_TEXT || text[0] == '\0')
        return text_value(text);
    if (type == SW_SETTING_BOOLEAN)
        return json_boolean(strcmp(text, "true") == 0);
    if (type == SW_SETTING_NUMBER)
        return real_value(strtod(text, NULL));
    return count_value(strtoull(text, NULL, 10));
}

static bool add_settings(json_t *findings, sw_context *context, problem *why) {
    json_t *settings = json_object();
    json_object_set_new(findings, "settings", settings);
    for (size_t i = 0; i < sw_setting_count(); i++) {
        sw_setting_info setting = {.size = sizeof setting};
        const char *text;
        if (!succeeded(sw_setting_describe(i, &setting), why) ||
            !succeeded(sw_context_get_setting(context, setting.name, &text), why))
            return false;
        json_object_set_new(settings, setting.name, setting_value(setting.type, text));
    }
    return true;
}

static bool add_choices(json_t *findings, sw_context *context, problem *why) {
    sw_context_stats stats = {.size = sizeof stats};
    if (!succeeded(sw_context_get_stats(context, &stats), why))
        return false;
    json_object_set_new(findings, "context",
                        json_pack("{s:s, s:s, s:b, s:o, s:o}", "isa", stats.isa, "io_engine",
                                  stats.io_engine, "direct_io", stats.direct_io,
                                  "host_budget_bytes", count_value(stats.host_budget_bytes),
                                  "disk_budget_bytes", count_value(stats.disk_budget_bytes)));
    return true;
}

/* The library gives its reason for not using a plugin as a warning, while a context is made. */
static void keep_plugin_warning(void *kept, sw_log_level level, const char *message) {
    if (level != SW_LOG_WARNING)
        return;
    print_warning("%s", message);
    if (strncmp(message, "aio_plugin", strlen("aio_plugin")) == 0)
        snprintf(kept, MESSAGE_BYTES, "%s", message);
}

/* A plugin that is named goes after the built-in engines. */
static void add_plugin(json_t *findings, const char *warning) {
    const char *named = text_of(json_object_get(findings, "settings"), "aio_plugin");
    if (!named[0])
        return;
    bool used = strcmp(text_of(json_object_get(findings, "context"), "io_engine"), "plugin") == 0;
    const char *reason = warning[0] ? warning : "enable_aio is false";
    json_t *list = json_object_get(findings, "capabilities");
    size_t place = json_array_size(list);
    while (place > 0 && strcmp(text_of(json_array_get(list, place - 1), "kind"), "io_engine") != 0)
        place--;
    json_array_insert_new(list, place,
                          json_pack("{s:s, s:s, s:b, s:o}", "kind", "io_engine", "name", "plugin",
                                    "available", used, "detail",
                                    text_value(used ? named : reason)));
}

/* The capabilities need no context, so they are there to explain why one cannot be made. */
static json_t *examine(sw_settings *settings, problem *why) {
    json_t *findings =
        json_pack("{s:s, s:o, s:o, s:n, s:n, s:n}", "version", sw_version(), "capabilities",
                  probe_capabilities(), "ascend", examine_ascend(), "context", "settings", "error");
    sw_context *context = NULL;
    char warning[MESSAGE_BYTES] = "";
    if (!succeeded(sw_settings_set_logger(settings, keep_plugin_warning, warning), why) ||
        !succeeded(sw_context_create(settings, &context), why) ||
        !add_choices(findings, context, why) || !add_settings(findings, context, why))
        json_object_set_new(findings, "error", text_value(why->message));
    sw_context_close(context);
    add_plugin(findings, warning);
    return findings;
}

static const char *heading_of(const char *kind) {
    static const char *const headings[][2] = {
        {"isa", "Kernels"},
        {"io_engine", "I/O engines"},
        {"memory", "Memory"},
        {"device", "Accelerators"},
    };
    for (size_t i = 0; i < COUNT_OF(headings); i++)
        if (strcmp(kind, headings[i][0]) == 0)
            return headings[i][1];
    return kind;
}

static void print_capabilities(const json_t *list) {
    const char *kind = "";
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *found = json_array_get(list, i);
        if (strcmp(kind, text_of(found, "kind")) != 0) {
            kind = text_of(found, "kind");
            printf("\n%s\n", heading_of(kind));
        }
        const char *detail = text_of(found, "detail");
        printf("  %-22s%s%s%s\n", text_of(found, "name"),
               json_is_true(json_object_get(found, "available")) ? "yes" : "no",
               detail[0] ? ": " : "", detail);
    }
}

static void print_values(const char *heading, json_t *object) {
    if (!json_is_object(object))
        return;
    printf("\n%s\n", heading);
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value) {
        printf("  %-22s", name);
        if (json_is_string(value))
            puts(json_string_value(value));
        else if (json_is_boolean(value))
            puts(json_is_true(value) ? "true" : "false");
        else if (ends_with(name, "_bytes") || ends_with(name, "_size"))
            puts(size_text((uint64_t)json_number_value(value)).text);
        else
            printf("%.10g\n", json_number_value(value));
    }
}

void run_doctor(arguments *given, problem *why) {
    bool json = false;
    const flag flags[] = {
        {"--json", NULL, "print the findings as one JSON object", .present = &json},
    };
    const syntax grammar = {
        .usage = "stepwell doctor [FLAGS]",
        .description =
            "Shows what this machine offers and why: kernels, I/O engines, accelerators, Ascend's\n"
            "symbol groups and operator libraries, and the budgets and settings that a run with\n"
            "the same flags would have.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
    };
    if (!flags_parse(&grammar, given, why))
        return;
    json_t *findings = examine(given->settings, why);
    if (json) {
        print_json(findings, why);
        return;
    }
    printf("stepwell %s\n", sw_version());
    print_capabilities(json_object_get(findings, "capabilities"));
    print_ascend(json_object_get(findings, "ascend"));
    print_values("In use", json_object_get(findings, "context"));
    print_values("Settings", json_object_get(findings, "settings"));
    json_decref(findings);
}
