#include "io/open_files.h"

#include <errno.h>

#include "base/numbers.h"
#include "base/os_memory.h"
#include "io/transfer.h"

/* No file system has larger blocks. Some name more, as the best size for a transfer. */
#define LARGEST_BLOCK (64 * SW_KIB)

static sw_file *either(const sw_open_file *file) {
    return file->direct ? file->direct : file->cached;
}

/* A read may stop short at the length that its file is known to have. That length must not change
 * under a read in flight, so a file that has shrunk or grown is opened anew. */
sw_open_file *sw_open_files_share(sw_open_files *set, const sw_os_file_facts *facts,
                                  sw_file_direction direction) {
    for (sw_open_file *file = set->files; file < set->files + SW_MOST_OPEN_FILES; file++) {
        if (file->users == 0 || file->direction != direction ||
            !sw_os_file_is_same(&file->facts, facts))
            continue;
        if (direction == SW_FILE_READ && facts->bytes != sw_file_length(either(file)))
            continue;
        file->users++;
        return file;
    }
    return NULL;
}

static sw_status open_one(const char *path, sw_file_direction direction, bool direct,
                          sw_os_file_facts *facts, sw_file **file) {
    int descriptor;
    int error = sw_os_file_open_regular(path, direction == SW_FILE_WRITE, &descriptor, facts);
    if (error)
        return sw_io_fail("open", path, error);
    return sw_file_adopt(path, descriptor, facts->bytes, direct, file);
}

static sw_status open_descriptors(sw_open_file *file, const char *path) {
    sw_file *first = NULL;
    SW_TRY(open_one(path, file->direction, true, &file->facts, &first));
    *(sw_file_is_direct(first) ? &file->direct : &file->cached) = first;
    if (file->cached || file->direction == SW_FILE_READ)
        return SW_OK;
    sw_os_file_facts again;
    SW_TRY(open_one(path, file->direction, false, &again, &file->cached));
    return sw_os_file_is_same(&again, &file->facts) ? SW_OK : sw_io_fail("open", path, ESTALE);
}

sw_status sw_open_files_open(sw_open_files *set, const char *path, sw_file_direction direction,
                             sw_open_file **file) {
    sw_open_file *vacant = set->files;
    while (vacant->users > 0)
        if (++vacant == set->files + SW_MOST_OPEN_FILES)
            return sw_io_fail("open", path, EMFILE);
    *vacant = (sw_open_file){.direction = direction, .users = 1};
    sw_status status = open_descriptors(vacant, path);
    if (status != SW_OK) {
        sw_open_file_release(vacant);
        return status;
    }
    size_t block = sw_floor_power_of_two(sw_min(vacant->facts.block_bytes, LARGEST_BLOCK));
    vacant->block_bytes = sw_max(block, sw_os_page_bytes());
    *file = vacant;
    return SW_OK;
}

void sw_open_file_release(sw_open_file *file) {
    if (!file || --file->users > 0)
        return;
    sw_file_close(file->direct);
    sw_file_close(file->cached);
}
