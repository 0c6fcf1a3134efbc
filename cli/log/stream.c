#include "log/stream.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "allocate.h"

enum {
    BLOCK_BYTES = 192 * 1024
};

/* The row's text follows its starts. */
typedef struct packed_row {
    uint64_t line;
    text_mark end;
    uint32_t count;
    uint32_t starts[];
} packed_row;

static size_t packed_bytes(size_t count, const uint32_t *starts) {
    size_t bytes = sizeof(packed_row) + (count + 1) * sizeof *starts + starts[count];
    return (bytes + alignof(packed_row) - 1) & -alignof(packed_row);
}

static void pack(row_block *block, const row *cells) {
    size_t count = cells->count;
    size_t length = block->length + packed_bytes(count, cells->starts);
    if (length > block->capacity) {
        block->capacity = length + BLOCK_BYTES;
        block->bytes = reallocate(block->bytes, block->capacity, 1);
    }
    packed_row *packed = (packed_row *)(block->bytes + block->length);
    packed->line = cells->line;
    packed->end = cells->end;
    packed->count = (uint32_t)count;
    memcpy(mempcpy(packed->starts, cells->starts, (count + 1) * sizeof *cells->starts), cells->text,
           cells->starts[count]);
    block->length = length;
}

static void split_all(void *user) {
    row_stream *stream = user;
    row_reader *reader = &stream->reader;
    row_block block;
    do {
        block = stream->blocks[stream->ring.filling];
        block.length = 0;
        while (block.length < BLOCK_BYTES &&
               (block.then = rows_next(reader, &stream->why)) == READ_ROW)
            pack(&block, &reader->current);
        block.offset = reader->input->offset;
        block.line = reader->line;
        block.end = reader->passed;
        stream->blocks[stream->ring.filling] = block;
    } while (relay_pass(&stream->ring) && block.then == READ_ROW);
}

bool stream_start(row_stream *stream, source *input, char separator, uint64_t skipped_bytes,
                  problem *why) {
    *stream = (row_stream){0};
    rows_start(&stream->reader, input, separator, false);
    if (!rows_skip(&stream->reader, skipped_bytes, why))
        return false;
    stream->current.end = stream->reader.passed;
    return relay_start(&stream->ring, STREAM_BLOCKS, split_all, stream, why);
}

void stream_finish(row_stream *stream) {
    relay_stop(&stream->ring);
    rows_finish(&stream->reader);
    for (size_t i = 0; i < STREAM_BLOCKS; i++)
        free(stream->blocks[i].bytes);
}

static read_result take_block(row_stream *stream, problem *why) {
    const row_block *spent = stream->block;
    if (spent && spent->then == READ_FAILED)
        *why = stream->why;
    if (spent && spent->then != READ_ROW) {
        stream->current.line = spent->line;
        stream->current.end = spent->end;
        return spent->then;
    }
    if (spent)
        relay_release(&stream->ring);
    size_t slot;
    if (!relay_take(&stream->ring, &slot, why))
        return READ_FAILED;
    stream->block = &stream->blocks[slot];
    stream->position = 0;
    stream->offset = stream->block->offset;
    return READ_ROW;
}

read_result stream_next(row_stream *stream, problem *why) {
    while (!stream->block || stream->position == stream->block->length) {
        read_result result = take_block(stream, why);
        if (result != READ_ROW)
            return result;
    }
    packed_row *packed = (packed_row *)(stream->block->bytes + stream->position);
    stream->current = (row){.line = packed->line,
                            .end = packed->end,
                            .count = packed->count,
                            .starts = packed->starts,
                            .text = (char *)(packed->starts + packed->count + 1)};
    stream->position += packed_bytes(packed->count, packed->starts);
    return READ_ROW;
}
