#include "files.h"

#include <fts.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include <xxhash.h>

static char scratch[32];

int enter_scratch(void **state) {
    (void)state;
    (void)snprintf(scratch, sizeof scratch, "scratch-XXXXXX");
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

int leave_scratch(void **state) {
    (void)state;
    assert_int_equal(chdir(".."), 0);
    remove_tree(scratch);
    return 0;
}

contents read_file(const char *path) {
    struct stat about;
    assert_int_equal(stat(path, &about), 0);
    contents all = {(size_t)about.st_size, NEW(char, (size_t)about.st_size + 1)};
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_int_equal(fread(all.bytes, 1, all.size, file), all.size);
    assert_int_equal(fclose(file), 0);
    return all;
}

void write_file(const char *path, const void *bytes, size_t size) {
    (void)unlink(path); /* ext4 flushes a file that was truncated to be written again. */
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void write_text(const char *path, const char *text) {
    write_file(path, text, strlen(text));
}

void expect_text(const char *path, const char *text) {
    contents all = read_file(path);
    assert_int_equal(all.size, strlen(text));
    assert_string_equal(all.bytes, text);
    free(all.bytes);
}

bool exists(const char *path) {
    struct stat about;
    return lstat(path, &about) == 0;
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static FTS *walk(const char *path) {
    FTS *tree = fts_open((char *[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, by_name);
    assert_non_null(tree);
    return tree;
}

void remove_tree(const char *path) {
    FTS *tree = walk(path);
    for (FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_info != FTS_D && entry->fts_info != FTS_NS)
            assert_int_equal(remove(entry->fts_path), 0);
    fts_close(tree);
}

listing list_files(const char *path) {
    listing files = {0};
    FTS *tree = walk(path);
    for (FTSENT *entry; (entry = fts_read(tree));) {
        if (entry->fts_info != FTS_F)
            continue;
        assert_in_range(files.count, 0, MOST_LISTED - 1);
        assert_in_range(entry->fts_pathlen, 1, sizeof files.paths[0] - 1);
        memcpy(files.paths[files.count++], entry->fts_path, entry->fts_pathlen);
        files.bytes += (uint64_t)entry->fts_statp->st_size;
    }
    fts_close(tree);
    return files;
}

bool is_listed(const listing *files, const char *path) {
    for (size_t i = 0; i < files->count; i++)
        if (strcmp(files->paths[i], path) == 0)
            return true;
    return false;
}

uint64_t hash_files(const char *path) {
    listing files = list_files(path);
    uint64_t hash = 0;
    for (size_t i = 0; i < files.count; i++) {
        contents all = read_file(files.paths[i]);
        hash = XXH3_64bits_withSeed(files.paths[i], strlen(files.paths[i]), hash);
        hash = XXH3_64bits_withSeed(all.bytes, all.size, hash);
        free(all.bytes);
    }
    return hash;
}

const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
