#include "base/os_library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/os_memory.h"

enum {
    MOST_LEVELS = 4 /* As in tls/haswell/avx512_1/x86_64. */
};

/* The loader takes an empty entry of LD_LIBRARY_PATH for the current folder, and the usual way of
 * extending that variable leaves one behind. */
typedef struct search {
    const char *name;
    bool reaches_current_folder;
    char earlier[PATH_MAX]; /* The first file that comes before that one; or empty. */
} search;

static bool exists(const char *folder, const char *name, char path[PATH_MAX]) {
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX && access(path, F_OK) == 0;
}

/* The loader looks first in subfolders that are named for the processor. */
static bool is_within(const char *folder, const char *name, int levels) {
    const char *const subfolders[] = {"glibc-hwcaps",
                                      "x86-64-v2",
                                      "x86-64-v3",
                                      "x86-64-v4",
                                      "tls",
                                      "haswell",
                                      "xeon_phi",
                                      "avx512_1",
                                      "x86_64",
                                      "atomics",
                                      (const char *)getauxval(AT_PLATFORM)};
    char path[PATH_MAX];
    for (size_t i = 0; levels > 0 && i < SW_COUNT_OF(subfolders); i++)
        if (subfolders[i] && exists(folder, subfolders[i], path) &&
            is_within(path, name, levels - 1))
            return true;
    return exists(folder, name, path);
}

static void look_in(search *found, const char *folder) {
    if (found->reaches_current_folder)
        return;
    if (folder[0] != '/')
        found->reaches_current_folder = is_within(*folder ? folder : ".", found->name, MOST_LEVELS);
    else if (!found->earlier[0] && !exists(folder, found->name, found->earlier))
        found->earlier[0] = '\0';
}

static void search_variable(search *found) {
    const char *entry = getenv("LD_LIBRARY_PATH");
    for (bool more = entry && *entry; more;) {
        int length = (int)strcspn(entry, ":;");
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", length, entry);
        look_in(found, folder);
        more = entry[length] != '\0';
        entry += length + more;
    }
}

/* The loader keeps the variable as it was when the process started, and adds the program's own
 * folders. */
static sw_status search_as_loader(search *found) {
    void *program = dlopen(NULL, RTLD_LAZY);
    Dl_serinfo size;
    if (!program || dlinfo(program, RTLD_DI_SERINFOSIZE, &size) != 0)
        return SW_OK;
    Dl_serinfo *folders = sw_os_allocate(sw_max(size.dls_size, sizeof size));
    if (!folders)
        return SW_ERROR_SYSTEM;
    *folders = size;
    const Dl_serpath *list = folders->dls_serpath;
    unsigned count = dlinfo(program, RTLD_DI_SERINFO, folders) == 0 ? folders->dls_cnt : 0;
    found->earlier[0] = '\0';
    for (unsigned i = 0; i < count; i++)
        look_in(found, list[i].dls_name);
    sw_os_free(folders);
    return SW_OK;
}

static sw_status load(const char *name, int binding, sw_os_library **library) {
    search found = {.name = name, .reaches_current_folder = name[0] != '/' && strchr(name, '/')};
    if (!strchr(name, '/')) {
        search_variable(&found);
        if (!found.reaches_current_folder)
            SW_TRY(search_as_loader(&found));
    }
    if (found.reaches_current_folder && !found.earlier[0])
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "will not load %s through the current folder; name its folder by an "
                       "absolute path, in LD_LIBRARY_PATH too",
                       name);
    /* Left to search, the loader would pass over an earlier file that is for another machine. */
    if (found.reaches_current_folder)
        name = found.earlier;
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
