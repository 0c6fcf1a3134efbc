#include "checkpoint/mindspore/file.h"
#include "checkpoint/mindspore/list.h"
#include "checkpoint/mindspore/map.h"
#include "checkpoint/mindspore/write.h"

static sw_status open_file(sw_checkpoint *checkpoint, sw_job *job) {
    SW_TRY(sw_ckpt_file_open(checkpoint));
    return sw_ckpt_list(checkpoint, job->memory);
}

static sw_status read_array(const sw_checkpoint *checkpoint, const sw_stored *array,
                            sw_buffer memory, sw_sink sink) {
    return sw_ckpt_file_pour(checkpoint, array->where, array->info.bytes, memory, sink);
}

const sw_format_driver sw_mindspore_driver = {
    .open = open_file,
    .close = sw_ckpt_file_close,
    .read_array = read_array,
    .read_table = sw_ckpt_map_read,
    .write = sw_ckpt_write,
};
