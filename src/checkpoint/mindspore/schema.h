/* MindSpore's .ckpt format: its fields, type names and trailer.
 *
 * A file is one protobuf message, and so a run of records. Each record has a name, and either a
 * tensor or a map parameter's keys, values and statuses. Adjacent records of one name are the
 * slices of one object. */
#ifndef SW_CHECKPOINT_MINDSPORE_SCHEMA_H
#define SW_CHECKPOINT_MINDSPORE_SCHEMA_H

#include <stdbool.h>
#include <stdint.h>

#include "base/numbers.h"
#include "kernels/kernels.h"

enum {
    SW_CKPT_FILE_RECORD = 1,

    SW_CKPT_RECORD_NAME = 1,
    SW_CKPT_RECORD_TENSOR = 2,
    SW_CKPT_RECORD_MAP = 3,
    /* Stepwell's own, which MindSpore skips: the file must end in a trailer that covers all of it.
     * Nothing else tells a file that was cut between two records from a whole one. */
    SW_CKPT_RECORD_SEALED = 2047,

    SW_CKPT_TENSOR_DIMS = 1,
    SW_CKPT_TENSOR_TYPE = 2,
    SW_CKPT_TENSOR_CONTENT = 3,

    SW_CKPT_MAP_TENSOR = 1,
};

/* A map parameter's tensors, in their order. */
enum {
    SW_CKPT_KEYS,
    SW_CKPT_VALUES,
    SW_CKPT_STATUSES,
    SW_CKPT_PARTS,
};

#define SW_CKPT_SLICE_BYTES (512 * SW_MIB)
/* Names stay in memory while their checkpoint is open. */
#define SW_CKPT_MOST_NAMES_BYTES (64 * SW_MIB)
#define SW_CKPT_METADATA_NAME "stepwell.metadata"

/* Ends the message for a damaged file. */
#define SW_CKPT_REMEDY "; copy, download or save it again"

/* The least buffer of a stream. */
#define SW_CKPT_STREAM_BYTES (8 * SW_KIB)

typedef struct sw_ckpt_type {
    const char *name;
    sw_dtype dtype;
    bool loadable; /* MindSpore saves some types that it cannot load. */
    bool unsized;  /* One axis, as long as the content; the dims say nothing. */
} sw_ckpt_type;

/* Takes NumPy's names too, which map parameters have after MindSpore 2.0. NULL if unknown. */
const sw_ckpt_type *sw_ckpt_type_named(const char *name);
/* NULL unless MindSpore loads arrays of that type. */
const sw_ckpt_type *sw_ckpt_type_of(sw_dtype dtype);

/* A marker, then the CRC-32 of all that comes before as a big-endian number. */
typedef struct sw_ckpt_trailer {
    char marker[7];
    unsigned char number[10];
} sw_ckpt_trailer;

sw_ckpt_trailer sw_ckpt_trailer_make(uint32_t crc);

/* How many values are converted at a time, through an array on the stack. */
enum {
    SW_CKPT_PIECE = 1024
};

/* Widens a run of 16-bit floats, which starts at a multiple of 4 bytes. */
void sw_ckpt_widen(const sw_kernels *kernels, sw_dtype dtype, const void *values, size_t count,
                   float *out);

#endif
