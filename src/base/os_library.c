#include "base/os_library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"

/* The loader takes an empty entry of LD_LIBRARY_PATH for the current folder, and the usual way of
 * extending that variable leaves one behind. */
static bool found_through_current_folder(const char *name) {
    const char *entry = getenv("LD_LIBRARY_PATH");
    if (!entry || !*entry)
        return false;
    for (;;) {
        int length = (int)strcspn(entry, ":;");
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s%s%s", length, entry, length ? "/" : "", name);
        if (access(path, F_OK) == 0)
            return path[0] != '/';
        if (!entry[length])
            return false;
        entry += length + 1;
    }
}

static sw_status load(const char *name, int binding, sw_os_library **library) {
    if (name[0] != '/' && (strchr(name, '/') || found_through_current_folder(name)))
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "will not load %s through the current folder; name its folder by an "
                       "absolute path, in LD_LIBRARY_PATH too",
                       name);
    *library = dlopen(name, binding | RTLD_LOCAL);
    if (*library)
        return SW_OK;
    if (name[0] == '/')
        return sw_fail(SW_ERROR_UNAVAILABLE, "cannot load %s (%s)", name, dlerror());
    const char *folders = getenv("LD_LIBRARY_PATH");
    return sw_fail(SW_ERROR_UNAVAILABLE,
                   "cannot load %s from LD_LIBRARY_PATH or the system's folders (%s); "
                   "LD_LIBRARY_PATH is %s",
                   name, dlerror(), folders && *folders ? folders : "not set");
}

sw_status sw_os_library_load(const char *name, sw_os_library **library) {
    return load(name, RTLD_NOW, library);
}

sw_status sw_os_library_load_lazily(const char *name, sw_os_library **library) {
    return load(name, RTLD_LAZY, library);
}

sw_os_library *sw_os_library_if_loaded(const char *name) {
    return dlopen(name, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
}

sw_os_function sw_os_library_find(sw_os_library *library, const char *name) {
    return (sw_os_function)dlsym(library, name);
}

const char *sw_os_library_path(sw_os_library *library) {
    struct link_map *map;
    return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "an unknown file";
}

sw_os_function sw_os_function_find(const char *name) {
    return (sw_os_function)dlsym(RTLD_DEFAULT, name);
}

const char *sw_os_function_path(sw_os_function function) {
    Dl_info info;
    return dladdr((void *)function, &info) && info.dli_fname ? info.dli_fname : "an unknown file";
}
