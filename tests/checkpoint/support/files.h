/* A working directory for each test, and the files in it. */
#ifndef TESTS_CHECKPOINT_FILES_H
#define TESTS_CHECKPOINT_FILES_H

#include "table/support/basics.h"

#define FOLDER "saved"
#define SINGLE_FILE "saved.safetensors"
#define MINDSPORE_FILE "saved.ckpt"
#define MANIFEST FOLDER "/manifest.json"

/* Entries for a list of tests. Each runs in an empty working directory, with a path in `*state`. */
#define AT_PATH(test, path) \
    { #test " (" path ")", test, enter_scratch, leave_scratch, path }
#define IN_FOLDER(test) AT_PATH(test, FOLDER)
#define IN_BOTH_FORMATS(test) AT_PATH(test, FOLDER), AT_PATH(test, SINGLE_FILE)
#define IN_EVERY_FORMAT(test) IN_BOTH_FORMATS(test), AT_PATH(test, MINDSPORE_FILE)

int enter_scratch(void **state);
int leave_scratch(void **state);

typedef struct contents {
    size_t size;
    char *bytes; /* With a zero after the end. The caller frees them. */
} contents;

contents read_file(const char *path);
void write_file(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *text);
void expect_text(const char *path, const char *text);
bool exists(const char *path);
void remove_tree(const char *path);

enum {
    MOST_LISTED = 256
};

typedef struct listing {
    size_t count;
    uint64_t bytes;
    char paths[MOST_LISTED][96];
} listing;

/* The files at or under `path`, sorted. */
listing list_files(const char *path);
bool is_listed(const listing *files, const char *path);
/* Of the names and bytes of the files at or under `path`. */
uint64_t hash_files(const char *path);
const char *base_name(const char *path);

#endif
