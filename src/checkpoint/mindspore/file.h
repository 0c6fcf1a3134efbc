/* An open .ckpt file. An object's `where` is the start of its first record and the end of its
 * last. */
#ifndef SW_CHECKPOINT_MINDSPORE_FILE_H
#define SW_CHECKPOINT_MINDSPORE_FILE_H

#include "checkpoint/format.h"
#include "checkpoint/mindspore/record.h"

/* A checkpoint's `state`. */
typedef struct sw_ckpt_file {
    sw_file *file;
    char *metadata; /* Or NULL. */
} sw_ckpt_file;

sw_status sw_ckpt_file_open(sw_checkpoint *checkpoint);
void sw_ckpt_file_close(sw_checkpoint *checkpoint);

/* sw_input_open on the file. */
sw_status sw_ckpt_file_stream(const sw_checkpoint *checkpoint, uint64_t offset, uint64_t size,
                              sw_buffer buffer, sw_input **input);

/* Copies `size` bytes from `offset`. */
sw_status sw_ckpt_file_read(const sw_checkpoint *checkpoint, uint64_t offset, sw_buffer buffer,
                            void *bytes, size_t size);

/* Shows `visit` the records between two offsets. `buffer` is for their fields alone. */
sw_status sw_ckpt_file_each_record(const sw_checkpoint *checkpoint, const uint64_t where[2],
                                   sw_buffer buffer,
                                   sw_status (*visit)(void *user, const sw_ckpt_record *record),
                                   void *user);

/* Gives `sink` the first `bytes` of those records' joined contents. */
sw_status sw_ckpt_file_pour(const sw_checkpoint *checkpoint, const uint64_t where[2],
                            uint64_t bytes, sw_buffer memory, sw_sink sink);

/* For records that are no longer what they were when the file was opened. */
sw_status sw_ckpt_file_changed(const sw_checkpoint *checkpoint);

#endif
