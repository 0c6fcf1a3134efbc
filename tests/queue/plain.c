#include "plain.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    return place->level > 0 ? remove(path) : 0;
}

int clear_and_tear_down(void **state) {
    assert_int_equal(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    return tear_down(state);
}

const char *path_of(const char *name) {
    static char paths[8][PATH_MAX];
    static size_t made;
    char *path = paths[made++ % SW_COUNT_OF(paths)];
    snprintf(path, PATH_MAX, "%s/%s", folder, name);
    return path;
}

/* Some file systems write a file out at once if it replaces another's contents. */
void write_plainly(const char *path, const void *bytes, size_t size) {
    remove(path);
    FILE *stream = fopen(path, "wb");
    assert_non_null(stream);
    assert_int_equal(fwrite(bytes, 1, size, stream), size);
    assert_int_equal(fclose(stream), 0);
}

size_t read_plainly(const char *path, void *bytes) {
    FILE *stream = fopen(path, "rb");
    assert_non_null(stream);
    size_t size = fread(bytes, 1, BUFFER_BYTES, stream);
    assert_int_equal(fclose(stream), 0);
    return size;
}

uint64_t limit_file_size(uint64_t bytes) {
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    uint64_t old = limit.rlim_cur;
    limit.rlim_cur = bytes;
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
    return old;
}

void assert_corrupt(sw_status status, const char *path, const char *part) {
    if (status != SW_ERROR_CORRUPT)
        fail_msg("status %d where \"%s\" was expected; the message is \"%s\"", status, part,
                 sw_last_error());
    assert_contains(sw_last_error(), path);
    assert_contains(sw_last_error(), part);
}
