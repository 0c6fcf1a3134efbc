#include "fixture.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

sw_settings *settings;
static sw_config *config;
static char folder[sizeof "config-XXXXXX"];

int set_up(void **state) {
    (void)state;
    memcpy(folder, "config-XXXXXX", sizeof folder);
    return clearenv() || !mkdtemp(folder) || chdir(folder) || sw_settings_create(&settings);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

int tear_down(void **state) {
    (void)state;
    sw_settings_close(settings);
    sw_config_close(config);
    config = NULL;
    return chdir("..") || nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void set(const char *name, const char *value) {
    if (sw_settings_set(settings, name, value) != SW_OK)
        fail_msg("%s", sw_last_error());
}

sw_status try_config(void) {
    sw_config_close(config);
    config = NULL;
    return sw_config_create(settings, &config);
}

const sw_config *in_force(void) {
    if (try_config() != SW_OK)
        fail_msg("%s", sw_last_error());
    return config;
}

const char *text_in_force(const char *name) {
    const char *text = NULL;
    assert_int_equal(sw_config_text(in_force(), name, &text), SW_OK);
    return text;
}

void write_bytes(const char *path, const void *bytes, size_t length) {
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        char parent[PATH_MAX];
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, length, file), length);
    assert_int_equal(fclose(file), 0);
}

void write_file(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_msg("\"%s\" lacks \"%s\"", text, part);
}

void assert_refused(sw_status status, const char *part) {
    if (status != SW_ERROR_ARGUMENT)
        fail_msg("status %d, where a refusal with \"%s\" was due", status, part);
    assert_contains(sw_last_error(), part);
}
