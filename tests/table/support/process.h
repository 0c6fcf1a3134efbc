/* The test's own process as the system sees it, and its children. */
#ifndef TESTS_TABLE_PROCESS_H
#define TESTS_TABLE_PROCESS_H

#include <sys/types.h>

#include "basics.h"

/* Forks. In the child, a failed check aborts, and so does a hang. */
pid_t start_child(void);
void expect_child_succeeds(pid_t child);
void run_in_child(void (*body)(void));

/* The number on a line of /proc/self/status, such as "Threads". */
uint64_t process_number(const char *field);
uint64_t process_bytes(const char *field);
size_t count_entries(const char *path);

typedef struct folder {
    char path[32];
} folder;

/* A new folder in the working directory. */
folder make_folder(void);
/* Fails unless it is empty. */
void remove_folder(const folder *made);
void remove_folder_and_files(const folder *made);

/* Opens anew the one nameless file that this process holds in `made`. */
int open_swap_file(const folder *made);

#endif
