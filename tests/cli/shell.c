#include "shell.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

struct outcome latest;

static char folder[] = "scratch-XXXXXX";

int enter_scratch_folder(void **state) {
    (void)state;
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int leave_scratch_folder(void **state) {
    (void)state;
    json_decref(latest.json);
    return chdir("..") == 0 ? nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) : -1;
}

static void read_back(const char *path, char *text, size_t size) {
    FILE *file = fopen(path, "r");
    text[0] = '\0';
    if (!file)
        return;
    text[fread(text, 1, size - 1, file)] = '\0';
    fclose(file);
}

/* A sanitizer's own exit status is 1, which would pass for a failure that a test expects. */
static pid_t spawn_shell(char *line) {
    char path[8192];
    const char *inherited = getenv("PATH");
    snprintf(path, sizeof path, "PATH=%s:%s", COMMAND_FOLDER, inherited ? inherited : "/usr/bin");
    char *environment[] = {path,
                           "TMPDIR=swap",
                           "ASAN_OPTIONS=exitcode=99",
                           "UBSAN_OPTIONS=exitcode=99:print_stacktrace=1",
                           "TSAN_OPTIONS=exitcode=99:halt_on_error=1",
                           NULL};
    const int fresh = O_WRONLY | O_CREAT | O_TRUNC;
    posix_spawn_file_actions_t streams;
    posix_spawn_file_actions_init(&streams);
    posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, ".out", fresh, 0600);
    posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, ".err", fresh, 0600);
    /* The tests may themselves be a background job, which ignores Ctrl-C. */
    sigset_t all;
    posix_spawnattr_t attributes;
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    pid_t child;
    int error = posix_spawn(&child, "/bin/sh", &streams, &attributes,
                            (char *[]){"sh", "-c", line, NULL}, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&streams);
    assert_int_equal(error, 0);
    return child;
}

static PRINTF_LIKE(1, 0) pid_t start_formatted(const char *format, va_list arguments) {
    int length = vsnprintf(latest.line, sizeof latest.line, format, arguments);
    assert_in_range(length, 1, sizeof latest.line - 1);
    return spawn_shell(latest.line);
}

pid_t start(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    pid_t child = start_formatted(format, arguments);
    va_end(arguments);
    return child;
}

int await(pid_t child) {
    int status;
    struct rusage usage;
    assert_int_equal(wait4(child, &status, 0, &usage), child);
    latest.peak_rss_bytes = (uint64_t)usage.ru_maxrss * 1024;
    read_back(".out", latest.out, sizeof latest.out);
    read_back(".err", latest.err, sizeof latest.err);
    json_decref(latest.json);
    latest.json = json_loads(latest.out, 0, NULL);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void assert_status(int actual, int expected) {
    if (actual != expected) {
        fputs(latest.err, stderr);
        fail_msg("%s\nexited with %d, not %d", latest.line, actual, expected);
    }
}

void run(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    pid_t child = start_formatted(format, arguments);
    va_end(arguments);
    assert_status(await(child), status);
}

void pause_for(double seconds) {
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

bool is_running(pid_t child) {
    siginfo_t ended = {0};
    return waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           ended.si_pid == 0;
}

void await_message(pid_t child, const char *part) {
    for (bool may_come = true; may_come; pause_for(0.002)) {
        may_come = is_running(child);
        read_back(".err", latest.err, sizeof latest.err);
        if (strstr(latest.err, part))
            return;
    }
    assert_contains(latest.err, part);
}

int watch_folder(const char *path) {
    int watch = inotify_init1(IN_CLOEXEC);
    assert_true(inotify_add_watch(watch, path, IN_CREATE | IN_MOVED_TO) >= 0);
    return watch;
}

/* Events are read one at a time: a buffer that is too small for the first is refused. */
bool await_file(int watch, pid_t child, const char *ending) {
    union {
        struct inotify_event event;
        char bytes[sizeof(struct inotify_event) + NAME_MAX + 1];
    } next;
    while (is_running(child)) {
        if (poll(&(struct pollfd){.fd = watch, .events = POLLIN}, 1, 10) < 1)
            continue;
        size_t size = 2 * sizeof next.event;
        while (read(watch, &next, size) < 0 && size < sizeof next)
            size += sizeof next.event;
        const char *last = strrchr(next.event.name, '.');
        if (last && strcmp(last, ending) == 0)
            return true;
    }
    return false;
}

const char *run_on_terminal(const char *line) {
    static char shown[65536];
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (terminal < 0 || unlockpt(terminal) != 0)
        skip();
    run(0, "%s 2> %s", line, ptsname(terminal));
    size_t used = 0;
    for (ssize_t got; (got = read(terminal, shown + used, sizeof shown - 1 - used)) > 0;)
        used += (size_t)got;
    shown[used] = '\0';
    close(terminal);
    return shown;
}

void assert_refused(int status, const char *line, const char *message) {
    run(status, "%s", line);
    assert_contains(latest.err, message);
    assert_string_equal(latest.out, "");
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_msg("%s\ndid not print \"%s\", but:\n%s", latest.line, part, text);
}

void assert_near(double value, double expected, double tolerance) {
    if (!(fabs(value - expected) <= tolerance))
        fail_msg("%s\ngave %.9g, not %.9g within %g", latest.line, value, expected, tolerance);
}

double number_field(const char *name) {
    const json_t *value = json_object_get(latest.json, name);
    if (!json_is_number(value))
        fail_msg("%s\ngave no number for %s:\n%s", latest.line, name, latest.out);
    return json_number_value(value);
}

const char *text_field(const char *name) {
    const char *text = json_string_value(json_object_get(latest.json, name));
    if (!text)
        fail_msg("%s\ngave no text for %s:\n%s", latest.line, name, latest.out);
    return text ? text : "";
}

learnt latest_learnt(void) {
    learnt result;
    snprintf(result.text, sizeof result.text,
             "digest %s, %.0f examples, %.0f keys, AUC %.10g, log loss %.10g, test AUC %.10g, test "
             "log loss %.10g",
             text_field("digest"), number_field("examples"), number_field("keys"),
             json_number_value(json_object_get(latest.json, "auc")), number_field("log_loss"),
             json_number_value(json_object_get(latest.json, "test_auc")),
             json_number_value(json_object_get(latest.json, "test_log_loss")));
    return result;
}

void assert_learnt(learnt expected) {
    learnt actual = latest_learnt();
    if (strcmp(actual.text, expected.text) != 0)
        fail_msg("%s\ngave %s,\nnot %s", latest.line, actual.text, expected.text);
}

static size_t read_numbers(const char *path, double *numbers, size_t capacity) {
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    size_t count = 0;
    for (char line[64], *end; count < capacity && fgets(line, sizeof line, file);) {
        numbers[count++] = strtod(line, &end);
        assert_true(end > line && *end == '\n');
    }
    fclose(file);
    return count;
}

quality measure_quality(const char *probabilities_path, const char *labels_path) {
    static double probabilities[10000];
    static double labels[COUNT_OF(probabilities)];
    size_t count = read_numbers(probabilities_path, probabilities, COUNT_OF(probabilities));
    assert_int_equal(read_numbers(labels_path, labels, COUNT_OF(labels)), count);
    assert_in_range(count, 2, COUNT_OF(labels) - 1);
    double loss = 0;
    double pairs = 0;
    double ordered = 0;
    for (size_t i = 0; i < count; i++) {
        loss -= log(labels[i] == 1 ? probabilities[i] : 1 - probabilities[i]);
        for (size_t j = 0; labels[i] == 1 && j < count; j++) {
            pairs += labels[j] == 0;
            if (labels[j] == 0)
                ordered += probabilities[i] == probabilities[j]
                               ? 0.5
                               : probabilities[i] > probabilities[j];
        }
    }
    return (quality){ordered / pairs, loss / (double)count};
}
