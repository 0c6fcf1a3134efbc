#include "patterns.h"

#include <unistd.h>

#define PIECE (2 * MIB)

enum {
    HANG_MILLISECONDS = 60000
};

sw_context *open_context_setting(setup wanted, const char *name, const char *value) {
    sw_settings *settings = make_settings(wanted);
    OK(sw_settings_set(settings, name, value));
    sw_context *context = NULL;
    OK(sw_context_create(settings, &context));
    sw_settings_close(settings);
    return context;
}

sw_status try_tensor(sw_context *context, uint64_t bytes, sw_role role, sw_tensor **tensor) {
    sw_tensor_options options = {sizeof options, role};
    return sw_tensor_create(context, SW_UINT8, 1, &bytes, &options, tensor);
}

sw_tensor *open_tensor(sw_context *context, uint64_t bytes, sw_role role, uint64_t pattern) {
    sw_tensor *tensor = NULL;
    OK(try_tensor(context, bytes, role, &tensor));
    if (pattern != 0)
        fill_tensor(tensor, pattern);
    return tensor;
}

sw_tensor_info tensor_info(sw_tensor *tensor) {
    sw_tensor_info info = {.size = sizeof info};
    OK(sw_tensor_get_info(tensor, &info));
    return info;
}

void make_pattern(uint64_t pattern, uint64_t offset, size_t size, void *data) {
    uint64_t factor = pattern == 0 ? 0 : scramble(pattern) | 1;
    for (size_t at = 0; at < size;) {
        uint64_t word = ((offset + at) / 8 + 1) * factor;
        size_t skipped = (offset + at) % 8;
        if (skipped == 0 && size - at >= 8) {
            memcpy((char *)data + at, &word, 8);
            at += 8;
        } else {
            ((char *)data)[at++] = ((char *)&word)[skipped];
        }
    }
}

bool is_pattern(uint64_t pattern, uint64_t offset, size_t size, const void *data) {
    char wanted[4096];
    for (size_t at = 0; at < size; at += sizeof wanted) {
        size_t piece = smaller(size - at, sizeof wanted);
        make_pattern(pattern, offset + at, piece, wanted);
        if (memcmp((const char *)data + at, wanted, piece) != 0)
            return false;
    }
    return true;
}

sw_status write_pattern(sw_tensor *tensor, uint64_t offset, size_t size, uint64_t pattern) {
    char *data = allocate(size);
    make_pattern(pattern, offset, size, data);
    sw_status status = sw_tensor_write(tensor, offset, size, data);
    free(data);
    return status;
}

sw_status read_pattern(sw_tensor *tensor, uint64_t offset, size_t size, uint64_t pattern,
                       bool *right) {
    char *data = memset(allocate(size), 0x5a, size);
    sw_status status = sw_tensor_read(tensor, offset, size, data);
    *right = is_pattern(pattern, offset, size, data);
    free(data);
    return status;
}

sw_status use_range(sw_tensor *tensor, uint64_t offset, size_t size, sw_access access) {
    void *data;
    sw_status status = sw_tensor_acquire(tensor, offset, size, access, &data);
    return status == SW_OK ? sw_tensor_release(tensor, offset, size) : status;
}

void fill_tensor(sw_tensor *tensor, uint64_t pattern) {
    uint64_t bytes = tensor_info(tensor).bytes;
    for (uint64_t at = 0; at < bytes; at += PIECE)
        OK(write_pattern(tensor, at, smaller(bytes - at, PIECE), pattern));
}

void expect_tensor(sw_tensor *tensor, uint64_t pattern) {
    uint64_t bytes = tensor_info(tensor).bytes;
    for (uint64_t at = 0; at < bytes; at += PIECE) {
        bool right = false;
        OK(read_pattern(tensor, at, smaller(bytes - at, PIECE), pattern, &right));
        if (!right)
            fail_msg("bytes from %zu on are not pattern %zu", (size_t)at, (size_t)pattern);
    }
}

void await_host_bytes(sw_tensor *tensor, uint64_t bytes) {
    for (int waited = 0; tensor_info(tensor).host_bytes != bytes; waited++) {
        AT_MOST(waited, HANG_MILLISECONDS);
        usleep(1000);
    }
}
