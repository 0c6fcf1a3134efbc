#include "shell.h"

#include <fcntl.h>
#include <ftw.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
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
static int spawn_shell(char *line) {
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
    pid_t child;
    int error = posix_spawn(&child, "/bin/sh", &streams, NULL, (char *[]){"sh", "-c", line, NULL},
                            environment);
    posix_spawn_file_actions_destroy(&streams);
    int status;
    if (error != 0 || waitpid(child, &status, 0) != child || !WIFEXITED(status))
        return -1;
    return WEXITSTATUS(status);
}

void run(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(latest.line, sizeof latest.line, format, arguments);
    va_end(arguments);
    assert_in_range(length, 1, sizeof latest.line - 1);
    int actual = spawn_shell(latest.line);
    read_back(".out", latest.out, sizeof latest.out);
    read_back(".err", latest.err, sizeof latest.err);
    json_decref(latest.json);
    latest.json = json_loads(latest.out, 0, NULL);
    if (actual != status) {
        fputs(latest.err, stderr);
        fail_msg("%s\nexited with %d, not %d", latest.line, actual, status);
    }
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
             "digest %s, %.0f examples, %.0f keys, log loss %.10g, test log loss %.10g",
             text_field("digest"), number_field("examples"), number_field("keys"),
             number_field("log_loss"),
             json_number_value(json_object_get(latest.json, "test_log_loss")));
    return result;
}

void assert_learnt(learnt expected) {
    learnt actual = latest_learnt();
    if (strcmp(actual.text, expected.text) != 0)
        fail_msg("%s\ngave %s,\nnot %s", latest.line, actual.text, expected.text);
}
