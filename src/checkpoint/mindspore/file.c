#include "checkpoint/mindspore/file.h"

#include "base/os_memory.h"

sw_status sw_ckpt_file_open(sw_checkpoint *checkpoint) {
    sw_ckpt_file *opened = sw_os_allocate(sizeof *opened);
    if (!opened)
        return SW_ERROR_SYSTEM;
    checkpoint->state = opened;
    checkpoint->info.files = 1;
    return sw_file_open(checkpoint->path, &opened->file, &checkpoint->info.bytes);
}

void sw_ckpt_file_close(sw_checkpoint *checkpoint) {
    sw_ckpt_file *opened = checkpoint->state;
    if (!opened)
        return;
    sw_file_close(opened->file);
    sw_os_free(opened->metadata);
    sw_os_free(opened);
}

sw_status sw_ckpt_file_changed(const sw_checkpoint *checkpoint) {
    return sw_fail(SW_ERROR_CORRUPT, "'%s' has been overwritten since it was opened; open it again",
                   checkpoint->path);
}

sw_status sw_ckpt_file_stream(const sw_checkpoint *checkpoint, uint64_t offset, uint64_t size,
                              sw_buffer buffer, sw_input **input) {
    const sw_ckpt_file *opened = checkpoint->state;
    return sw_input_open(checkpoint->context->queue, opened->file, offset, size, buffer, input);
}

sw_status sw_ckpt_file_read(const sw_checkpoint *checkpoint, uint64_t offset, sw_buffer buffer,
                            void *bytes, size_t size) {
    sw_input *input;
    SW_TRY(sw_ckpt_file_stream(checkpoint, offset, size, buffer, &input));
    sw_status status = sw_input_read(input, bytes, size);
    sw_input_close(input);
    return status;
}

sw_status sw_ckpt_file_each_record(const sw_checkpoint *checkpoint, const uint64_t where[2],
                                   sw_buffer buffer,
                                   sw_status (*visit)(void *user, const sw_ckpt_record *record),
                                   void *user) {
    sw_ckpt_decoder decoder = {.path = checkpoint->path, .end = where[1]};
    SW_TRY(sw_ckpt_file_stream(checkpoint, where[0], where[1] - where[0], buffer, &decoder.input));
    sw_status status = SW_OK;
    while (status == SW_OK && sw_ckpt_offset(&decoder) < decoder.end) {
        sw_ckpt_record record;
        status = sw_ckpt_record_read(&decoder, NULL, &record);
        if (status == SW_OK)
            status = visit(user, &record);
    }
    sw_input_close(decoder.input);
    return status;
}

typedef struct pouring {
    const sw_checkpoint *checkpoint;
    sw_buffer buffer;
    sw_sink sink;
    uint64_t left;
} pouring;

static sw_status pour_slice(void *user, const sw_ckpt_record *record) {
    pouring *pour = user;
    uint64_t bytes = sw_min(record->tensors[0].bytes, pour->left);
    if (bytes == 0)
        return SW_OK;
    pour->left -= bytes;
    sw_input *input;
    SW_TRY(sw_ckpt_file_stream(pour->checkpoint, record->tensors[0].offset, bytes, pour->buffer,
                               &input));
    sw_status status = sw_input_pour(input, bytes, pour->sink);
    sw_input_close(input);
    return status;
}

sw_status sw_ckpt_file_pour(const sw_checkpoint *checkpoint, const uint64_t where[2],
                            uint64_t bytes, sw_buffer memory, sw_sink sink) {
    sw_buffer fields = sw_buffer_take(&memory, SW_CKPT_STREAM_BYTES);
    pouring pour = {checkpoint, memory, sink, bytes};
    SW_TRY(sw_ckpt_file_each_record(checkpoint, where, fields, pour_slice, &pour));
    return pour.left == 0 ? SW_OK : sw_ckpt_file_changed(checkpoint);
}
