#include "process.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    HANG_SECONDS = 300
};

pid_t start_child(void) {
    (void)fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        /* Otherwise cmocka would catch the failure and run the remaining tests here too. */
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        (void)signal(SIGSEGV, SIG_DFL);
        (void)signal(SIGBUS, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        alarm(HANG_SECONDS);
    }
    return child;
}

void expect_child_succeeds(pid_t child) {
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFSIGNALED(status))
        fail_msg("the child died of signal %d", WTERMSIG(status));
    assert_int_equal(WEXITSTATUS(status), 0);
}

void run_in_child(void (*body)(void)) {
    pid_t child = start_child();
    if (child == 0) {
        body();
        _exit(0);
    }
    expect_child_succeeds(child);
}

uint64_t process_number(const char *field) {
    char text[8192] = "";
    int file = open("/proc/self/status", O_RDONLY);
    assert_true(read(file, text, sizeof text - 1) > 0);
    close(file);
    const char *line = strstr(text, field);
    assert_non_null(line);
    return line ? strtoull(line + strlen(field) + 1, NULL, 10) : 0;
}

uint64_t process_bytes(const char *field) {
    return process_number(field) * KIB;
}

size_t count_entries(const char *path) {
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, NULL);
    assert_true(count >= 2);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return (size_t)count - 2;
}

folder make_folder(void) {
    folder made = {"swap-XXXXXX"};
    assert_non_null(mkdtemp(made.path));
    return made;
}

void remove_folder(const folder *made) {
    assert_int_equal(rmdir(made->path), 0);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

void remove_folder_and_files(const folder *made) {
    assert_int_equal(nftw(made->path, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

int open_swap_file(const folder *made) {
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        char link[32];
        char target[PATH_MAX] = "";
        (void)snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
        if (readlink(link, target, sizeof target - 1) > 0 && strstr(target, made->path) &&
            strstr(target, "(deleted)"))
            return open(link, O_RDWR);
    }
    fail_msg("no swap file is open in %s", made->path);
    return -1;
}
