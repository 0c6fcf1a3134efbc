#include "checkpoint/load/load.h"

#include "checkpoint/encoding/description.h"

static uint64_t listed_rows(const sw_stored *table) {
    return sw_max(table->listed_rows, table->most_rows);
}

uint64_t sw_load_work(const sw_stored *object) {
    if (object->info.kind != SW_OBJECT_TABLE)
        return object->info.bytes;
    return listed_rows(object) * sw_description_format(object).row_bytes;
}

sw_status sw_load_array(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *array,
                        sw_buffer memory, sw_sink sink) {
    sw_meter through = {job, sink};
    return checkpoint->driver->read_array(checkpoint, array, memory,
                                          (sw_sink){sw_meter_take, &through});
}

sw_status sw_load_nowhere(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *object) {
    if (object->info.kind != SW_OBJECT_TABLE)
        return sw_load_array(job, checkpoint, object, job->memory, sw_nowhere);
    sw_loading loading = {.job = job, .shards = 1, .with_state = true};
    return checkpoint->driver->read_table(checkpoint, object, &loading);
}
