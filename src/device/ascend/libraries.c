#include "device/ascend/libraries.h"

#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os_machine.h"
#include "base/os_memory.h"
#include "config/ini_file.h"
#include "config/text.h"

#define VENDOR_LIBRARY "op_api/lib/libcust_opapi.so"

static const char FROM_VARIABLE[] = "ASCEND_CUSTOM_OPP_PATH";
static const char FROM_FILE[] = "config.ini";
static const char BUILT_IN[] = "built-in";

/* Later releases split the built-in library into parts. They are loaded from the last to the first,
 * so that each finds what it depends on. */
static const struct {
    const char *name;
    bool expected;
} BUILT_INS[] = {
    {"libopapi.so", true},     {"libopapi_oam.so", false}, {"libopapi_transformer.so", false},
    {"libopapi_cv.so", false}, {"libopapi_nn.so", false},  {"libopapi_math.so", false},
    {"libnnopbase.so", true},  {"libdummy_tls.so", false},
};

typedef struct builder {
    const sw_ascend_root *root;
    sw_ascend_library **place; /* Where the next one goes. */
    sw_status status;
    bool has_priority;
} builder;

static sw_ascend_library *add(builder *list, const char *source, const char *path) {
    sw_ascend_library *added = sw_os_allocate(sizeof *added);
    if (!added) {
        list->status = SW_ERROR_SYSTEM;
        return NULL;
    }
    *added = (sw_ascend_library){.next = *list->place, .is_vendors = source != BUILT_IN};
    added->info.source = source;
    snprintf(added->info.path, sizeof added->info.path, "%s", path);
    *list->place = added;
    if (added->is_vendors)
        list->place = &added->next;
    return added;
}

/* The reason is the thread's latest message. */
static void add_unloaded(builder *list, const char *source, const char *path, bool warning) {
    sw_ascend_library *added = add(list, source, path);
    if (added) {
        added->info.warning = warning;
        snprintf(added->info.detail, sizeof added->info.detail, "%s", sw_last_error());
    }
}

static void add_library(builder *list, const char *source, const char *path, bool expected) {
    sw_os_library *handle;
    if (sw_os_library_load_lazily(path, &handle) != SW_OK) {
        add_unloaded(list, source, path, expected);
        return;
    }
    sw_ascend_library *added = add(list, source, path);
    if (added) {
        added->handle = handle;
        added->info.loaded = true;
    }
}

static void add_built_ins(builder *list) {
    bool has_parts = false;
    for (size_t i = SW_COUNT_OF(BUILT_INS); i-- > 0;) {
        const char *name = BUILT_INS[i].name;
        sw_ascend_path path = sw_ascend_path_of("%s/%s", list->root->libraries.text, name);
        bool exists = sw_ascend_path_exists(path.text);
        if (exists || (BUILT_INS[i].expected && !has_parts))
            add_library(list, BUILT_IN, path.text, true);
        has_parts = has_parts || (exists && strstr(name, "opapi"));
    }
}

/* A vendor whose operators are only for compiled graphs has no library, which is no mistake. */
static void add_vendor(builder *list, const char *source, const char *folder) {
    sw_ascend_path path = sw_ascend_path_of("%s/" VENDOR_LIBRARY, folder);
    if (folder[0] == '/' && sw_ascend_path_exists(path.text)) {
        add_library(list, source, path.text, true);
    } else if (folder[0] != '/') {
        sw_error_record(0,
                        "will not load the vendor \"%s\" through the current folder; name it by "
                        "an absolute path in %s",
                        folder, source);
        add_unloaded(list, source, path.text, true);
    } else if (sw_ascend_path_exists(folder)) {
        sw_error_record(0, "this vendor has no aclnn operators");
        add_unloaded(list, source, path.text, false);
    } else {
        sw_error_record(0, "the vendor %s is absent; install it, or take it out of %s", folder,
                        source);
        add_unloaded(list, source, path.text, true);
    }
}

/* Takes the next entry of a list, without blanks or a slash at its end. False past the last. */
static bool next_entry(const char **rest, const char *separator, sw_ascend_path *entry) {
    while (**rest) {
        const char *start = *rest + strspn(*rest, SW_BLANKS);
        size_t length = strcspn(start, separator);
        *rest = start + length + (start[length] != '\0');
        length = sw_trimmed_length(start, length);
        while (length > 1 && start[length - 1] == '/')
            length--;
        *entry = sw_ascend_path_of("%.*s", (int)length, start);
        if (length > 0)
            return true;
    }
    return false;
}

static void add_variables_vendors(builder *list) {
    const char *rest = sw_os_variable(FROM_VARIABLE);
    for (sw_ascend_path folder; rest && next_entry(&rest, ":", &folder);)
        add_vendor(list, FROM_VARIABLE, folder.text);
}

static sw_status take_priority(void *user, const char *name, const char *value) {
    builder *list = user;
    if (list->has_priority || !sw_same_word(name, "load_priority"))
        return SW_OK;
    list->has_priority = true;
    for (sw_ascend_path vendor; next_entry(&value, ",", &vendor);)
        add_vendor(
            list, FROM_FILE,
            sw_ascend_path_of("%s/opp/vendors/%s", list->root->folder.text, vendor.text).text);
    return SW_OK;
}

static void add_files_vendors(builder *list) {
    sw_ascend_path file = sw_ascend_path_of("%s/opp/vendors/config.ini", list->root->folder.text);
    if (sw_ascend_path_exists(file.text) &&
        sw_ini_file_visit("the list of vendors", file.text, take_priority, list) != SW_OK)
        add_unloaded(list, FROM_FILE, file.text, true);
}

/* The vendors depend on the built-in libraries, so they are loaded later and listed earlier. */
sw_status sw_ascend_libraries_load(const sw_ascend_root *root, sw_ascend_library **first) {
    *first = NULL;
    builder list = {.root = root, .place = first};
    add_built_ins(&list);
    add_variables_vendors(&list);
    add_files_vendors(&list);
    if (list.status == SW_OK)
        return SW_OK;
    sw_ascend_libraries_free(*first);
    *first = NULL;
    return sw_fail(list.status, "no memory to list CANN's operator libraries; free some");
}

void sw_ascend_libraries_free(sw_ascend_library *first) {
    while (first) {
        sw_ascend_library *next = first->next;
        sw_os_free(first);
        first = next;
    }
}

/* A handle also finds what its dependencies define. Through those, an early vendor would give a
 * built-in operator before a later vendor could shadow it. */
static bool defines(const sw_ascend_library *library, sw_os_function function) {
    return strcmp(sw_os_function_path(function), sw_os_library_path(library->handle)) == 0;
}

sw_os_function sw_ascend_libraries_find(const sw_ascend_library *first, const char *symbol) {
    for (const sw_ascend_library *library = first; library; library = library->next) {
        sw_os_function found = library->handle ? sw_os_library_find(library->handle, symbol) : NULL;
        if (found && (!library->is_vendors || defines(library, found)))
            return found;
    }
    return NULL;
}
