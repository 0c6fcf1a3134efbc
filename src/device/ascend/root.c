#include "device/ascend/root.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os_folder.h"
#include "base/os_library.h"
#include "base/os_machine.h"

#ifdef __aarch64__
#define MACHINE_FOLDER "aarch64-linux"
#else
#define MACHINE_FOLDER "x86_64-linux"
#endif

enum {
    LONGEST_ROOT = SW_ASCEND_PATH_BYTES / 2
};

/* The installer puts these under /usr/local/Ascend for root, and under ~/Ascend for other users. */
static const char *const PACKAGES[] = {"cann", "ascend-toolkit/latest", "nnae/latest",
                                       "nnrt/latest"};
static const char SYSTEM_FOLDER[] = "/usr/local/Ascend";

sw_ascend_path sw_ascend_path_of(const char *format, ...) {
    sw_ascend_path path;
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(path.text, sizeof path.text, format, arguments) >= (int)sizeof path.text)
        path.text[0] = '\0';
    va_end(arguments);
    return path;
}

bool sw_ascend_path_exists(const char *path) {
    return sw_os_path_inspect(path, NULL, NULL) == 0;
}

static sw_ascend_path library_of(const sw_ascend_root *root) {
    return sw_ascend_path_of("%s/" SW_ACL_LIBRARY, root->libraries.text);
}

/* Leaves `root` describing the folder either way. */
static bool is_root(const char *folder, sw_ascend_root *root) {
    size_t length = strlen(folder);
    while (length > 1 && folder[length - 1] == '/')
        length--;
    root->folder = sw_ascend_path_of("%.*s", (int)length, folder);
    root->libraries = sw_ascend_path_of("%s/" MACHINE_FOLDER "/lib64", root->folder.text);
    bool for_this_machine = sw_ascend_path_exists(library_of(root).text);
    sw_ascend_path plain = sw_ascend_path_of("%s/lib64", root->folder.text);
    bool in_plain = sw_ascend_path_exists(sw_ascend_path_of("%s/" SW_ACL_LIBRARY, plain.text).text);
    if (in_plain || !for_this_machine)
        root->libraries = plain;
    return in_plain || for_this_machine;
}

/* Cuts off the last name, and returns it. */
static const char *go_up(sw_ascend_path *path) {
    char *slash = strrchr(path->text, '/');
    if (!slash)
        return "";
    *slash = '\0';
    return slash + 1;
}

/* Python loads its modules' libraries privately, where only their name finds them. */
static bool find_loaded(sw_ascend_root *root) {
    sw_os_library *library = sw_os_library_if_loaded(SW_ACL_LIBRARY);
    sw_os_function function =
        library ? sw_os_library_find(library, "aclrtMalloc") : sw_os_function_find("aclrtMalloc");
    if (!function || sw_os_path_absolute(sw_os_function_path(function), root->libraries.text,
                                         sizeof root->libraries.text) != 0)
        return false;
    /* A library that was loaded by a relative path is not the file that the path names elsewhere.
     */
    if (!sw_os_library_if_loaded(root->libraries.text))
        return false;
    go_up(&root->libraries);
    root->folder = root->libraries;
    go_up(&root->folder);
    sw_ascend_path above = root->folder;
    if (strcmp(go_up(&above), MACHINE_FOLDER) == 0)
        root->folder = above;
    return sw_ascend_path_exists(library_of(root).text);
}

static bool find_under(const char *folder, sw_ascend_root *root) {
    for (size_t i = 0; i < SW_COUNT_OF(PACKAGES); i++)
        if (is_root(sw_ascend_path_of("%s/%s", folder, PACKAGES[i]).text, root))
            return true;
    return false;
}

static sw_status load(const sw_ascend_root *root) {
    sw_os_library *library;
    return sw_os_library_load_lazily(library_of(root).text, &library);
}

static sw_status load_found(const sw_ascend_root *root) {
    if (load(root) == SW_OK)
        return SW_OK;
    return sw_fail_errno(
        SW_ERROR_UNAVAILABLE, sw_last_errno(),
        "%s; install the Ascend driver that matches CANN, and source %s/set_env.sh",
        sw_last_error(), root->folder.text);
}

static sw_status load_named(const char *folder, sw_ascend_root *root) {
    if (folder[0] != '/')
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "will not load CANN through the current folder; make ASCEND_HOME_PATH "
                       "absolute, not \"%s\"",
                       folder);
    if (strlen(folder) > LONGEST_ROOT)
        return sw_fail(SW_ERROR_UNAVAILABLE,
                       "ASCEND_HOME_PATH is longer than %d bytes; set it to a shorter path or link",
                       LONGEST_ROOT);
    if (is_root(folder, root))
        return load_found(root);
    if (load(root) == SW_OK)
        return SW_OK;
    return sw_fail_errno(SW_ERROR_UNAVAILABLE, sw_last_errno(),
                         "no CANN in lib64 or " MACHINE_FOLDER
                         "/lib64 of ASCEND_HOME_PATH: %s; set it "
                         "to CANN's folder",
                         sw_last_error());
}

static sw_status load_usual(sw_ascend_root *root) {
    const char *home = sw_os_variable("HOME");
    bool has_home = home && home[0] == '/';
    sw_ascend_path own = sw_ascend_path_of("%s/Ascend", has_home ? home : "");
    if ((has_home && find_under(own.text, root)) || find_under(SYSTEM_FOLDER, root))
        return load_found(root);
    if (load(root) == SW_OK)
        return SW_OK;
    return sw_fail_errno(SW_ERROR_UNAVAILABLE, sw_last_errno(),
                         "no CANN in %s, %s, %s or %s under %s%s%s: %s; install CANN, or set "
                         "ASCEND_HOME_PATH",
                         PACKAGES[0], PACKAGES[1], PACKAGES[2], PACKAGES[3],
                         has_home ? own.text : "", has_home ? " or " : "", SYSTEM_FOLDER,
                         sw_last_error());
}

sw_status sw_ascend_root_find(sw_ascend_root *root) {
    if (find_loaded(root)) {
        root->source = "already loaded";
        return load_found(root);
    }
    const char *named = sw_os_variable("ASCEND_HOME_PATH");
    root->source = named ? "ASCEND_HOME_PATH" : "usual folder";
    return named ? load_named(named, root) : load_usual(root);
}
