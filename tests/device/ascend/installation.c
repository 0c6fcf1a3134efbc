#include "installation.h"

#include <elf.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os_folder.h"

enum {
    OPEN_FOLDERS = 16,
    WORKSPACE_BYTES = 4096,
};

static char scratch[PATH_MAX];

static void make_parent(const char *path) {
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s", (int)(strrchr(path, '/') - path), path);
    assert_int_equal(sw_os_folder_create(parent), 0);
}

static int copy_library(const char *path, const struct stat *found, int type, struct FTW *place) {
    if (type != FTW_F || strncmp(path + place->base, "lib", strlen("lib")) != 0)
        return 0;
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "cann%s", path + strlen(ASCEND_DOUBLE));
    make_parent(copy);
    int from = open(path, O_RDONLY);
    int to = open(copy, O_WRONLY | O_CREAT, 0700);
    assert_int_equal(sendfile(to, from, NULL, (size_t)found->st_size), found->st_size);
    return close(from) | close(to);
}

static int remove_entry(const char *path, const struct stat *found, int type, struct FTW *place) {
    (void)found, (void)type, (void)place;
    return remove(path);
}

/* The child leaves through exit, so that the double looks for leaks. */
int run_with_installation(void (*body)(size_t turn), size_t turn) {
    snprintf(scratch, sizeof scratch, "%s-XXXXXX", ASCEND_DOUBLE);
    assert_non_null(mkdtemp(scratch));
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        signal(SIGSEGV, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        assert_int_equal(chdir(scratch), 0);
        assert_int_equal(nftw(ASCEND_DOUBLE, copy_library, OPEN_FOLDERS, FTW_PHYS), 0);
        setenv("ASCEND_HOME_PATH", absolute("cann"), 1);
        unsetenv("ASCEND_CUSTOM_OPP_PATH");
        body(turn);
        exit(EXIT_SUCCESS);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(nftw(scratch, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS), 0);
    return status;
}

const char *absolute(const char *path) {
    static char joined[2 * PATH_MAX];
    snprintf(joined, sizeof joined, "%s/%s", scratch, path);
    return joined;
}

void write_file(const char *path, const char *text) {
    make_parent(path);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

void move_file(const char *from, const char *to) {
    make_parent(to);
    assert_int_equal(rename(from, to), 0);
}

/* The loader passes over a symbol whose address is 0. */
void hide_symbol(const char *library, const char *symbol) {
    int file = open(library, O_RDWR);
    assert_true(file >= 0);
    size_t bytes = (size_t)lseek(file, 0, SEEK_END);
    char *image = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    assert_ptr_not_equal(image, MAP_FAILED);
    const Elf64_Shdr *sections = (Elf64_Shdr *)(image + ((Elf64_Ehdr *)image)->e_shoff);
    const Elf64_Shdr *table = sections;
    while (table->sh_type != SHT_DYNSYM)
        table++;
    Elf64_Sym *entry = (Elf64_Sym *)(image + table->sh_offset);
    while (strcmp(image + sections[table->sh_link].sh_offset + entry->st_name, symbol) != 0)
        assert_true((char *)++entry < image + table->sh_offset + table->sh_size);
    entry->st_value = 0;
    assert_int_equal(munmap(image, bytes) | close(file), 0);
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_msg("\"%s\" is not in \"%s\"", part, text);
}

void assert_defined_in(const char *symbol, const char *library) {
    void *address;
    const char *path = "";
    assert_ok(sw_ascend_resolve(symbol, &address, &path));
    assert_string_equal(path, absolute(library));
}

sw_ascend_library_info library_number(size_t index) {
    sw_ascend_library_info library = {.size = sizeof library};
    assert_ok(sw_ascend_get_library(index, &library));
    return library;
}

const sw_acl *acl(void) {
    const sw_acl *loaded;
    assert_ok(sw_acl_load(&loaded));
    return loaded;
}

const char *journal(void) {
    void *read;
    assert_ok(sw_ascend_resolve("double_read_journal", &read, NULL));
    return ((const char *(*)(void))read)();
}

void open_device(void) {
    assert_ok(sw_device_open("ascend", &device));
    ops = device->ops;
    assert_ok(ops->stream_create(device, &stream));
}

void close_device(void) {
    rig_release(NULL);
    rig_close();
}

sw_ascend_tensor tensor_of(const float *values, size_t count) {
    return (sw_ascend_tensor){.data = upload(values, count * sizeof *values, 0),
                              .dtype = SW_FLOAT32,
                              .rank = 1,
                              .shape = {(int64_t)count}};
}

sw_ascend_call call_of(const char *name, const sw_ascend_argument *arguments, size_t count) {
    return (sw_ascend_call){.size = sizeof(sw_ascend_call),
                            .name = name,
                            .arguments = arguments,
                            .argument_count = count,
                            .stream = stream,
                            .workspace = device_memory(WORKSPACE_BYTES),
                            .workspace_bytes = WORKSPACE_BYTES};
}

sw_status run_operator(const char *name, const sw_ascend_argument *arguments, size_t count) {
    sw_ascend_call call = call_of(name, arguments, count);
    return sw_ascend_run(&call);
}

float root_of_81(void) {
    sw_ascend_tensor x = tensor_of(&(float){81}, 1);
    sw_ascend_argument both = {.kind = SW_ASCEND_TENSOR, .tensors = &x};
    assert_ok(run_operator("aclnnSqrt", (sw_ascend_argument[]){both, both}, 2));
    return *(float *)download(x.data, sizeof(float));
}
