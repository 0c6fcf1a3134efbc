/* Reading a stored object into a sink, or only to check it, within a job. */
#ifndef SW_CHECKPOINT_LOAD_LOAD_H
#define SW_CHECKPOINT_LOAD_LOAD_H

#include "checkpoint/checkpoint.h"

/* What reading an object counts as progress. */
uint64_t sw_load_work(const sw_stored *object);

/* Gives an array's or a tensor's bytes to `sink`, and counts them as progress. */
sw_status sw_load_array(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *array,
                        sw_buffer memory, sw_sink sink);

/* Reads an object only to check it. */
sw_status sw_load_nowhere(sw_job *job, const sw_checkpoint *checkpoint, const sw_stored *object);

#endif
