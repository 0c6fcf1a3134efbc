#include "device/ascend/search.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/os_memory.h"
#include "base/sized.h"
#include "device/ascend/libraries.h"

enum {
    LONGEST_NAME = 200
};

typedef struct known_operator {
    struct known_operator *next;
    sw_ascend_operator phases;
    char name[];
} known_operator;

/* All under the lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const sw_acl *acl;
static sw_ascend_library *libraries;
static sw_aclnn functions;
static known_operator *known_operators;

/* The loader binds CANN's `new[]` to the process's own, such as tcmalloc's, before that of CANN's
 * C++ library. */
static sw_os_function find_delete_array(void) {
    sw_os_function found = sw_os_function_find(SW_DELETE_ARRAY_SYMBOL);
    for (const sw_ascend_library *each = libraries; each && !found; each = each->next)
        if (each->handle && !each->is_vendors)
            found = sw_os_library_find(each->handle, SW_DELETE_ARRAY_SYMBOL);
    return found;
}

static sw_status reload(void) {
    sw_ascend_library *fresh;
    SW_TRY(sw_ascend_libraries_load(&acl->root, &fresh));
    sw_ascend_libraries_free(libraries);
    libraries = fresh;
    while (known_operators) {
        known_operator *next = known_operators->next;
        sw_os_free(known_operators);
        known_operators = next;
    }
#define FIND(symbol, result, ...) \
    functions.symbol = (result(*)(__VA_ARGS__))sw_ascend_libraries_find(libraries, #symbol);
    SW_ACLNN_FUNCTIONS(FIND)
#undef FIND
    functions.delete_array = (void (*)(void *))find_delete_array();
    return SW_OK;
}

static sw_status end(sw_status status) {
    pthread_mutex_unlock(&lock);
    return status;
}

/* Takes the lock, unless it fails. */
static sw_status begin(void) {
    const sw_acl *loaded;
    SW_TRY(sw_acl_load(&loaded));
    pthread_mutex_lock(&lock);
    acl = loaded;
    sw_status status = libraries ? SW_OK : reload();
    return status == SW_OK ? SW_OK : end(status);
}

static sw_status fail_missing(const char *symbol) {
    for (const sw_ascend_library *each = libraries; each; each = each->next)
        if (each->info.warning)
            return sw_fail(SW_ERROR_UNAVAILABLE,
                           "no operator library has %s, and one is not loaded: %s", symbol,
                           each->info.detail);
    return sw_fail(SW_ERROR_UNAVAILABLE,
                   "no operator library has %s; install a later CANN with its kernels in %s, or "
                   "add the vendor to ASCEND_CUSTOM_OPP_PATH",
                   symbol, acl->root.folder.text);
}

sw_status sw_ascend_fail_missing(const char *symbol) {
    SW_TRY(begin());
    return end(fail_missing(symbol));
}

static sw_status find(const char *symbol, sw_os_function *found) {
    *found = sw_ascend_libraries_find(libraries, symbol);
    if (*found)
        return SW_OK;
    SW_TRY(reload());
    *found = sw_ascend_libraries_find(libraries, symbol);
    return *found ? SW_OK : fail_missing(symbol);
}

static sw_status find_phases(const char *name, sw_ascend_operator *phases) {
    char first_name[LONGEST_NAME + sizeof "GetWorkspaceSize"];
    if (snprintf(first_name, sizeof first_name, "%sGetWorkspaceSize", name) >=
        (int)sizeof first_name)
        return sw_fail(SW_ERROR_ARGUMENT, "an operator's name has at most %d bytes, unlike %s",
                       LONGEST_NAME, name);
    sw_os_function launch;
    SW_TRY(find(first_name, &phases->prepare));
    SW_TRY(find(name, &launch));
    const char *first_path = sw_os_function_path(phases->prepare);
    if (strcmp(first_path, sw_os_function_path(launch)) != 0)
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "%s is in %s, but %s in %s; rebuild the vendor's library with both",
                       first_name, first_path, name, sw_os_function_path(launch));
    phases->launch = (sw_aclnn_launch)launch;
    return SW_OK;
}

static sw_status find_operator(const char *name, sw_ascend_operator *phases) {
    for (const known_operator *each = known_operators; each; each = each->next) {
        if (strcmp(each->name, name) == 0) {
            *phases = each->phases;
            return SW_OK;
        }
    }
    SW_TRY(find_phases(name, phases));
    known_operator *added = sw_os_allocate(sizeof *added + strlen(name) + 1);
    if (!added)
        return SW_ERROR_SYSTEM;
    *added = (known_operator){known_operators, *phases};
    memcpy(added->name, name, strlen(name) + 1);
    known_operators = added;
    return SW_OK;
}

sw_status sw_ascend_find_operator(const char *name, sw_ascend_operator *found, sw_aclnn *aclnn) {
    SW_TRY(begin());
    sw_status status = find_operator(name, found);
    *aclnn = functions;
    return end(status);
}

sw_status sw_ascend_find_functions(sw_aclnn *aclnn) {
    SW_TRY(begin());
    *aclnn = functions;
    return end(SW_OK);
}

sw_status sw_ascend_resolve(const char *symbol, void **address, const char **library) {
    if (!symbol || !address)
        return sw_fail(SW_ERROR_ARGUMENT, "`symbol` or `address` is NULL; pass both");
    *address = NULL;
    SW_TRY(begin());
    sw_os_function found;
    sw_status status = sw_acl_find(symbol, &found);
    SW_TRY(end(status != SW_OK || found ? status : find(symbol, &found)));
    *address = (void *)found;
    if (library)
        *library = sw_os_function_path(found);
    return SW_OK;
}

sw_status sw_ascend_reload(void) {
    SW_TRY(begin());
    return end(reload());
}

static size_t count_libraries(void) {
    size_t count = 0;
    for (const sw_ascend_library *each = libraries; each; each = each->next)
        count++;
    return count;
}

static void note_if_missing(sw_ascend_info *info, bool present, const char *symbol) {
    if (!present)
        sw_ascend_list_add(info->missing, sizeof info->missing, symbol);
}

sw_status sw_ascend_get_info(sw_ascend_info *info) {
    SW_TRY(begin());
    sw_ascend_info found = {.root_source = acl->root.source,
                            .group_count = sw_acl_group_count(),
                            .library_count = count_libraries()};
    memcpy(found.root, acl->root.folder.text, sizeof found.root);
#define NOTE(symbol, ...) note_if_missing(&found, functions.symbol, #symbol);
    SW_ACLNN_FUNCTIONS(NOTE)
#undef NOTE
    note_if_missing(&found, functions.delete_array, SW_DELETE_ARRAY_SYMBOL);
    return end(sw_sized_write(info, &found, sizeof found, "sw_ascend_info"));
}

static sw_status fail_index(const char *what, size_t index, size_t count) {
    return sw_fail(SW_ERROR_ARGUMENT, "there is no %s %zu; pass an index below %zu", what, index,
                   count);
}

sw_status sw_ascend_get_group(size_t index, sw_ascend_group_info *info) {
    const sw_acl *loaded;
    SW_TRY(sw_acl_load(&loaded));
    if (index >= sw_acl_group_count())
        return fail_index("symbol group", index, sw_acl_group_count());
    sw_ascend_group_info found;
    sw_acl_describe_group(loaded, index, &found);
    return sw_sized_write(info, &found, sizeof found, "sw_ascend_group_info");
}

sw_status sw_ascend_get_library(size_t index, sw_ascend_library_info *info) {
    SW_TRY(begin());
    const sw_ascend_library *found = libraries;
    for (size_t i = 0; found && i < index; i++)
        found = found->next;
    if (!found)
        return end(fail_index("operator library", index, count_libraries()));
    return end(sw_sized_write(info, &found->info, sizeof found->info, "sw_ascend_library_info"));
}
