#include "device/ascend/runtime.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os_thread.h"

enum {
    REASON_BYTES = 600
};

typedef enum need {
    OPTIONAL,
    VITAL,
} need;

typedef struct symbol {
    const char *name;
    need need;
    void *field; /* In `runtime`, if Stepwell calls it. */
    sw_os_function function;
} symbol;

typedef struct group {
    const char *name;
    const char *library;
    const char *library_before;
    symbol *symbols; /* Up to one without a name. */
    char failure[SW_ASCEND_DETAIL_BYTES];
} group;

static sw_acl runtime;

#define USED(name, need, ...) {#name, need, (void *)&runtime.name, NULL},
#define OTHER(name) {#name, OPTIONAL, NULL, NULL},
#define GROUP(name, library, before, symbols) \
    {name, library, before, (symbol[]){symbols(USED, OTHER){0}}, ""},
static group groups[] = {SW_ACL_GROUPS(GROUP)};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool loaded;
static atomic_bool started;
static bool started_by_us;
static unsigned started_in_generation;

static sw_status load_library(const char *name, sw_os_library **library) {
    return sw_os_library_load_lazily(
        sw_ascend_path_of("%s/%s", runtime.root.libraries.text, name).text, library);
}

/* Whether the library before was needed shows when the group's own is loaded. */
static void load_group(group *loading) {
    sw_os_library *library;
    if (loading->library_before)
        (void)load_library(loading->library_before, &library);
    if (load_library(loading->library, &library) != SW_OK) {
        snprintf(loading->failure, sizeof loading->failure, "%s", sw_last_error());
        return;
    }
    for (symbol *each = loading->symbols; each->name; each++) {
        each->function = sw_os_library_find(library, each->name);
        if (each->field)
            memcpy(each->field, (const void *)&each->function, sizeof each->function);
    }
}

static sw_status load_once(void) {
    if (loaded)
        return SW_OK;
    SW_TRY(sw_ascend_root_find(&runtime.root));
    for (size_t i = 0; i < SW_COUNT_OF(groups); i++)
        load_group(&groups[i]);
    loaded = true;
    return SW_OK;
}

sw_status sw_acl_load(const sw_acl **acl) {
    *acl = &runtime;
    if (loaded)
        return sw_acl_check_process();
    pthread_mutex_lock(&lock);
    sw_status status = load_once();
    pthread_mutex_unlock(&lock);
    return status;
}

sw_status sw_acl_check_process(void) {
    if (started && started_in_generation != sw_os_process_generation())
        return sw_fail(SW_ERROR_STATE, "a forked child cannot use its parent's Ascend runtime; "
                                       "start the child with spawn or exec");
    return SW_OK;
}

static sw_status fail_missing(const group *of, const symbol *missing) {
    if (of->failure[0])
        return sw_fail(SW_ERROR_UNAVAILABLE, "%s is in a library that is not loaded: %s",
                       missing->name, of->failure);
    return sw_fail(SW_ERROR_UNAVAILABLE, "%s/%s lacks %s; install a later CANN",
                   runtime.root.libraries.text, of->library, missing->name);
}

static sw_status check_vital_symbols(void) {
    for (size_t i = 0; i < SW_COUNT_OF(groups); i++)
        for (const symbol *each = groups[i].symbols; each->name; each++)
            if (each->need == VITAL && !each->function)
                return fail_missing(&groups[i], each);
    return SW_OK;
}

sw_status sw_acl_count_devices(const sw_acl *acl, uint32_t *count) {
    SW_TRY(check_vital_symbols());
    *count = 0;
    if (sw_acl_check(acl, acl->aclrtGetDeviceCount(count), "count its devices") != SW_OK)
        return sw_fail_errno(SW_ERROR_UNAVAILABLE, sw_last_errno(),
                             "%s; check npu-smi info and ASCEND_RT_VISIBLE_DEVICES",
                             sw_last_error());
    if (*count == 0)
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "CANN in %s finds no device; check npu-smi info and "
                       "ASCEND_RT_VISIBLE_DEVICES",
                       acl->root.folder.text);
    return SW_OK;
}

static sw_status start_once(const sw_acl *acl) {
    if (started)
        return SW_OK;
    SW_TRY(check_vital_symbols());
    sw_acl_error result = acl->aclInit(NULL);
    if (result != SW_ACL_REPEAT_INITIALIZE)
        SW_TRY(sw_acl_check(acl, result, "start"));
    started_by_us = result == SW_ACL_SUCCESS;
    started_in_generation = sw_os_process_generation();
    started = true;
    return SW_OK;
}

sw_status sw_acl_start(const sw_acl *acl, bool *ours) {
    pthread_mutex_lock(&lock);
    sw_status status = start_once(acl);
    if (ours)
        *ours = started_by_us;
    pthread_mutex_unlock(&lock);
    return status;
}

/* CANN's own text runs over several lines, and the first may be only "Inner Error!". Its cause and
 * remedy come before a trace of the calls. */
static void join_lines(const char *text, char *line, size_t size) {
    const char *trace = strstr(text, "TraceBack");
    size_t used = 0;
    for (; *text && text != trace && used + 1 < size; text++) {
        if (!strchr(" \t\r\n", *text))
            line[used++] = *text;
        else if (used > 0 && line[used - 1] != ' ')
            line[used++] = ' ';
    }
    line[used - (used > 0 && line[used - 1] == ' ')] = '\0';
}

sw_status sw_acl_check(const sw_acl *acl, sw_acl_error result, const char *step) {
    if (result == SW_ACL_SUCCESS)
        return SW_OK;
    const char *told = acl->aclGetRecentErrMsg ? acl->aclGetRecentErrMsg() : NULL;
    char line[REASON_BYTES];
    join_lines(told ? told : "", line, sizeof line);
    const char *text = line;
    if (result == SW_ACL_NO_CONTEXT)
        text = "this thread has no context; call aclrtSetDevice on it";
    else if (result == SW_ACL_FOREIGN_STREAM)
        text = "the stream belongs to another device or context; pass one of this device's";
    else if (!text[0])
        text = "it gives no reason; see its log in ~/ascend/log";
    bool no_memory = result == SW_ACL_OUT_OF_MEMORY || result == SW_ACL_BAD_ALLOC;
    return sw_fail(no_memory ? SW_ERROR_SYSTEM : SW_ERROR_DEVICE, "CANN cannot %s: %s (error %d)",
                   step, text, result);
}

sw_status sw_acl_find(const char *name, sw_os_function *function) {
    *function = NULL;
    for (size_t i = 0; i < SW_COUNT_OF(groups); i++) {
        for (const symbol *each = groups[i].symbols; each->name; each++) {
            if (strcmp(each->name, name) == 0) {
                *function = each->function;
                return *function ? SW_OK : fail_missing(&groups[i], each);
            }
        }
    }
    if (strncmp(name, "aclrt", strlen("aclrt")) != 0)
        return SW_OK;
    sw_os_library *library;
    SW_TRY(load_library(SW_ACL_LIBRARY, &library));
    *function = sw_os_library_find(library, name);
    return SW_OK;
}

size_t sw_acl_group_count(void) {
    return SW_COUNT_OF(groups);
}

void sw_ascend_list_add(char *list, size_t size, const char *name) {
    size_t used = strlen(list);
    snprintf(list + used, size - used, "%s%s", used ? ", " : "", name);
}

void sw_acl_describe_group(const sw_acl *acl, size_t index, sw_ascend_group_info *info) {
    const group *described = &groups[index];
    *info = (sw_ascend_group_info){.name = described->name, .loaded = !described->failure[0]};
    sw_ascend_path path = sw_ascend_path_of("%s/%s", acl->root.libraries.text, described->library);
    memcpy(info->path, path.text, sizeof info->path);
    memcpy(info->detail, described->failure, sizeof info->detail);
    for (const symbol *each = described->symbols; each->name; each++) {
        info->symbol_count++;
        info->found_count += each->function != NULL;
        if (info->loaded && !each->function)
            sw_ascend_list_add(info->detail, sizeof info->detail, each->name);
    }
}
