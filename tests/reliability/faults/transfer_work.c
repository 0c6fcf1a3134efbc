/* Every call of swap I/O, at sizes and offsets that need the page cache, copies and direct I/O. */
#include <errno.h>

#include "fuse.h"
#include "tensor/support/patterns.h"
#include "workload.h"

#define PATH "transfers"

/* Neighbours in the file, which share blocks. */
static const struct piece {
    size_t offset;
    size_t size;
    size_t address; /* From a page's start. */
} PIECES[] = {
    {0, 1, 0},        {1, 4097, 9},      {4098, 70000, 2},
    {74098, 3726, 0}, {77824, 65536, 0}, {143360, 50001, 5},
};

#define COUNT COUNT_OF(PIECES)

static struct scene {
    sw_io *io;
    uint64_t patterns[COUNT]; /* 0 where the bytes are unspecified. */
} s;

static _Alignas(4096) char buffers[COUNT][80 * KIB];

static char *buffer_of(size_t i) {
    return buffers[i] + PIECES[i].address;
}

static void expect_piece(size_t i) {
    if (!is_pattern(s.patterns[i], PIECES[i].offset, PIECES[i].size, buffer_of(i)))
        fail_msg("piece %zu is not pattern %zu", i, (size_t)s.patterns[i]);
}

/* Each transfer has its own outcome. Of several failures, the last is kept. */
static sw_status wait_for_each(const sw_io_token *tokens, bool *succeeded, sw_status started) {
    sw_status status = started;
    sw_failure failure = sw_failure_save();
    for (size_t i = 0; i < COUNT; i++) {
        sw_status own = sw_io_wait(s.io, tokens[i]);
        succeeded[i] = tokens[i] != 0 && own == SW_OK;
        if (own != SW_OK) {
            status = own;
            failure = sw_failure_save();
        }
    }
    OK(sw_io_wait_all(s.io));
    sw_failure_restore(&failure);
    return status;
}

static sw_status create_file(void) {
    if (!s.io)
        SW_TRY(sw_io_create(context, &s.io));
    return sw_io_create_file(s.io, PATH);
}

static sw_status write_side_by_side(void) {
    sw_io_token tokens[COUNT] = {0};
    sw_status status = SW_OK;
    for (size_t i = 0; i < COUNT && status == SW_OK; i++) {
        s.patterns[i] = 0;
        make_pattern(1, PIECES[i].offset, PIECES[i].size, buffer_of(i));
        status = sw_io_write_async(s.io, PATH, buffer_of(i), PIECES[i].size, PIECES[i].offset,
                                   &tokens[i]);
    }
    bool succeeded[COUNT];
    status = wait_for_each(tokens, succeeded, status);
    for (size_t i = 0; i < COUNT; i++)
        s.patterns[i] = succeeded[i] ? 1 : s.patterns[i];
    return status;
}

static sw_status overwrite_every_second_piece(void) {
    for (size_t i = 0; i < COUNT; i += 2) {
        s.patterns[i] = 0;
        make_pattern(2, PIECES[i].offset, PIECES[i].size, buffer_of(i));
        SW_TRY(sw_io_write(s.io, PATH, buffer_of(i), PIECES[i].size, PIECES[i].offset));
        s.patterns[i] = 2;
    }
    return SW_OK;
}

static sw_status read_side_by_side(void) {
    memset(buffers, 0, sizeof buffers);
    sw_io_token tokens[COUNT] = {0};
    sw_status status = SW_OK;
    for (size_t i = 0; i < COUNT && status == SW_OK; i++)
        status = sw_io_read_async(s.io, PATH, buffer_of(i), PIECES[i].size, PIECES[i].offset,
                                  &tokens[i]);
    bool succeeded[COUNT];
    status = wait_for_each(tokens, succeeded, status);
    for (size_t i = 0; i < COUNT; i++)
        if (succeeded[i])
            expect_piece(i);
    return status;
}

static sw_status audit(void) {
    memset(buffers, 0, sizeof buffers);
    for (size_t i = 0; i < COUNT; i++) {
        if (s.patterns[i] == 0)
            continue;
        SW_TRY(sw_io_read(s.io, PATH, buffer_of(i), PIECES[i].size, PIECES[i].offset));
        expect_piece(i);
    }
    return SW_OK;
}

static sw_status create_and_delete_another(void) {
    SW_TRY(sw_io_write(s.io, "another", "bytes", 5, 0));
    return sw_io_delete_file(s.io, "another");
}

static void close_all(void) {
    sw_io_close(s.io);
    memset(&s, 0, sizeof s);
}

static const step STEPS[] = {
    STEP(create_file),       STEP(write_side_by_side),        STEP(overwrite_every_second_piece),
    STEP(read_side_by_side), STEP(create_and_delete_another), {0},
};

const workload TRANSFER_WORK = {STEPS, audit, close_all};
