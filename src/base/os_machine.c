#include "base/os_machine.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"

#define UNLIMITED UINT64_MAX

enum {
    MOST_CPUS = 8192 /* The most that Linux can be built for. */
};

/* A file of the kernel's, line by line. One that cannot be opened has no lines. */
typedef struct lines {
    FILE *file;
    char *line;
    size_t capacity;
} lines;

static lines open_lines(const char *folder, const char *name) {
    char path[PATH_MAX];
    bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    return (lines){.file = fits ? fopen(path, "re") : NULL};
}

static bool next_line(lines *source) {
    if (!source->file || getline(&source->line, &source->capacity, source->file) <= 0)
        return false;
    source->line[strcspn(source->line, "\n")] = '\0';
    return true;
}

static void close_lines(lines *source) {
    if (source->file)
        fclose(source->file);
    free(source->line);
}

/* Word number `index` of a line, as a number. The kernel's "max" and "-1" give `otherwise`. */
static uint64_t number_at(const char *line, unsigned index, uint64_t otherwise) {
    for (unsigned i = 0; i < index; i++) {
        line += strcspn(line, " \t");
        line += strspn(line, " \t");
    }
    return *line >= '0' && *line <= '9' ? strtoull(line, NULL, 10) : otherwise;
}

/* Word number `index` of a file's first line that starts with `key`. */
static uint64_t read_word(const char *folder, const char *name, const char *key, unsigned index,
                          uint64_t otherwise) {
    uint64_t number = otherwise;
    lines source = open_lines(folder, name);
    while (next_line(&source)) {
        if (strncmp(source.line, key, strlen(key)) == 0) {
            number = number_at(source.line, index, otherwise);
            break;
        }
    }
    close_lines(&source);
    return number;
}

static uint64_t read_limit(const char *group, const char *name) {
    return read_word(group, name, "", 0, UNLIMITED);
}

static uint64_t read_memory_stat(const char *group, const char *key, uint64_t otherwise) {
    return read_word(group, "memory.stat", key, 1, otherwise);
}

static uint64_t memory_room_v1(const char *group) {
    /* The hierarchical limit also covers ancestors that are out of sight. */
    uint64_t limit = sw_min(read_limit(group, "memory.limit_in_bytes"),
                            read_memory_stat(group, "hierarchical_memory_limit ", UNLIMITED));
    uint64_t cache = read_memory_stat(group, "total_active_file ", 0) +
                     read_memory_stat(group, "total_inactive_file ", 0);
    return sw_excess(limit, sw_excess(read_word(group, "memory.usage_in_bytes", "", 0, 0), cache));
}

static uint64_t memory_room_v2(const char *group) {
    uint64_t limit = sw_min(read_limit(group, "memory.max"), read_limit(group, "memory.high"));
    uint64_t cache =
        read_memory_stat(group, "active_file ", 0) + read_memory_stat(group, "inactive_file ", 0);
    return sw_excess(limit, sw_excess(read_word(group, "memory.current", "", 0, 0), cache));
}

static uint64_t cpus_of_quota(uint64_t quota, uint64_t period) {
    return quota == UNLIMITED || period == 0 ? UNLIMITED : sw_divide_up(quota, period);
}

static uint64_t cpu_room_v1(const char *group) {
    return cpus_of_quota(read_limit(group, "cpu.cfs_quota_us"),
                         read_word(group, "cpu.cfs_period_us", "", 0, 0));
}

static uint64_t cpu_room_v2(const char *group) {
    return cpus_of_quota(read_limit(group, "cpu.max"), read_word(group, "cpu.max", "", 1, 0));
}

/* How much of a resource the control group in one folder leaves. */
typedef uint64_t (*room_reader)(const char *group);

/* Version 2 has one hierarchy, whose list of controllers is empty. */
#define UNIFIED ""

static bool list_has(char *commas, const char *item) {
    while (commas)
        if (strcmp(strsep(&commas, ","), item) == 0)
            return true;
    return false;
}

/* The process's group in the hierarchy of `controller`. A line is "id:controllers:group". */
static bool find_group(const char *root, const char *controller, char group[PATH_MAX]) {
    bool found = false;
    lines source = open_lines(root, "proc/self/cgroup");
    while (!found && next_line(&source)) {
        char *rest = source.line;
        strsep(&rest, ":");
        found = list_has(strsep(&rest, ":"), controller) && rest &&
                snprintf(group, PATH_MAX, "%s", rest) < PATH_MAX;
    }
    close_lines(&source);
    return found;
}

/* The kernel writes a space or a backslash in a mount's paths as three octal digits. */
static char *unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from; from++) {
        if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to++ = (char)((from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0'));
            from += 3;
        } else {
            *to++ = *from;
        }
    }
    *to = '\0';
    return path;
}

typedef struct group_mount {
    const char *top_group; /* A container often sees only its own subtree. */
    const char *folder;
} group_mount;

/* A line is "id parent device top_group folder ... - type source options". */
static bool parse_mount(char *line, const char *controller, group_mount *mount) {
    char *options = strstr(line, " - ");
    if (!options)
        return false;
    options += strlen(" - ");
    const char *type = strsep(&options, " ");
    strsep(&options, " ");
    bool matches = strcmp(controller, UNIFIED) == 0
                       ? strcmp(type, "cgroup2") == 0
                       : strcmp(type, "cgroup") == 0 && list_has(options, controller);
    char *words[5];
    for (size_t i = 0; i < SW_COUNT_OF(words); i++)
        words[i] = strsep(&line, " ");
    if (!matches || !line)
        return false;
    *mount = (group_mount){.top_group = unescape(words[3]), .folder = unescape(words[4])};
    return true;
}

/* The rest of `group` under `top_group`, or NULL if it lies elsewhere. */
static const char *path_under(const char *top_group, const char *group) {
    size_t length = strcmp(top_group, "/") == 0 ? 0 : strlen(top_group);
    if (strncmp(group, top_group, length) != 0)
        return NULL;
    const char *rest = group + length;
    return *rest == '\0' || (*rest == '/' && strncmp(rest, "/..", 3) != 0) ? rest : NULL;
}

static uint64_t least_room_in_mount(const char *root, const group_mount *mount, const char *group,
                                    room_reader room) {
    const char *rest = path_under(mount->top_group, group);
    char folder[PATH_MAX];
    if (!rest || snprintf(folder, PATH_MAX, "%s%s%s", root, mount->folder, rest) >= PATH_MAX)
        return UNLIMITED;
    const char *below_top = folder + strlen(folder) - strlen(rest);
    uint64_t least = room(folder);
    for (char *slash = strrchr(below_top, '/'); slash; slash = strrchr(below_top, '/')) {
        *slash = '\0';
        least = sw_min(least, room(folder));
    }
    return least;
}

/* The least room that the process's group and its visible ancestors leave, in one hierarchy. */
static uint64_t least_room(const char *root, const char *controller, room_reader room) {
    char group[PATH_MAX];
    if (!find_group(root, controller, group))
        return UNLIMITED;
    uint64_t least = UNLIMITED;
    lines source = open_lines(root, "proc/self/mountinfo");
    while (next_line(&source)) {
        group_mount mount;
        if (parse_mount(source.line, controller, &mount))
            least = sw_min(least, least_room_in_mount(root, &mount, group, room));
    }
    close_lines(&source);
    return least;
}

/* What a limit of ulimit leaves. `field` tells the use, in the process's status. */
static uint64_t room_under(const char *root, int resource, const char *field) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return UNLIMITED;
    return sw_excess(limit.rlim_cur, read_word(root, "proc/self/status", field, 1, 0) * SW_KIB);
}

/* Addresses count half, since a budget's are reserved for rows and again for indexes. */
static uint64_t process_room(const char *root) {
    return sw_min(room_under(root, RLIMIT_AS, "VmSize:") / 2,
                  room_under(root, RLIMIT_DATA, "VmData:"));
}

uint64_t sw_os_available_memory(const char *root) {
    uint64_t free_kib = (uint64_t)sysconf(_SC_AVPHYS_PAGES) * (sysconf(_SC_PAGESIZE) / SW_KIB);
    uint64_t machine = read_word(root, "proc/meminfo", "MemAvailable:", 1, free_kib) * SW_KIB;
    uint64_t groups = sw_min(least_room(root, "memory", memory_room_v1),
                             least_room(root, UNIFIED, memory_room_v2));
    return sw_min(machine, sw_min(groups, process_room(root)));
}

uint64_t sw_os_usable_cpus(const char *root) {
    cpu_set_t mask[MOST_CPUS / CPU_SETSIZE];
    long allowed = sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask)
                                                                : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t quota =
        sw_min(least_room(root, "cpu", cpu_room_v1), least_room(root, UNIFIED, cpu_room_v2));
    return sw_clamp(quota, 1, (uint64_t)allowed);
}

uint64_t sw_os_free_space(const char *path) {
    /* The prefix leaves "/" or "." as the last ancestor to try. */
    char folder[PATH_MAX + 2];
    snprintf(folder, sizeof folder, "%s%s", path[0] == '/' ? "/" : "./", path);
    struct statvfs disk;
    while (statvfs(folder, &disk) != 0) {
        char *slash = strrchr(folder + 1, '/');
        if (!slash)
            return 0;
        *slash = '\0';
    }
    uint64_t bytes;
    return __builtin_mul_overflow(disk.f_bavail, disk.f_frsize, &bytes) ? UNLIMITED : bytes;
}

const char *sw_os_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

const char *sw_os_environment_entry(size_t index) {
    return environ ? environ[index] : NULL;
}

static sw_status cannot_read(const char *what, const char *path, int error) {
    return sw_fail_errno(SW_ERROR_IO, error, "cannot read %s %s: %s; name a readable file", what,
                         path, sw_errno_text(error).text);
}

sw_status sw_os_read_start(const char *what, const char *path, char *bytes, size_t capacity,
                           size_t *length) {
    FILE *file = fopen(path, "re");
    if (!file)
        return cannot_read(what, path, errno);
    *length = fread(bytes, 1, capacity, file);
    int error = ferror(file) ? errno : 0;
    fclose(file);
    return error ? cannot_read(what, path, error) : SW_OK;
}
