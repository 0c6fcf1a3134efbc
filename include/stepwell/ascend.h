/* Huawei's CANN, loaded at run time: its symbols, and its aclnn operators.
 *
 * A program needs none of this to keep tables or tensors on an Ascend device. It is for those that
 * run operators of their own. The first call loads CANN, which then stays; without CANN, each call
 * is SW_ERROR_UNAVAILABLE and names the paths tried. An operator's arguments cannot be checked
 * against its prototype, and wrong ones may crash it. */
#ifndef STEPWELL_ASCEND_H
#define STEPWELL_ASCEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <stepwell/dtype.h>
#include <stepwell/status.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SW_ASCEND_MAX_RANK 8
#define SW_ASCEND_MAX_ARGUMENTS 64
#define SW_ASCEND_PATH_BYTES 2048
#define SW_ASCEND_DETAIL_BYTES 1024

/* Symbols */

/* Finds a function of the symbol groups, any aclrt function, or else that of the first operator
 * library that defines it. `library`, which may be NULL, gets the full path of the file that does.
 * Both stay valid for the life of the process. A symbol that none has is SW_ERROR_UNAVAILABLE. */
SW_API sw_status sw_ascend_resolve(const char *symbol, void **address, const char **library);

/* Reads ASCEND_CUSTOM_OPP_PATH and the vendors' config.ini again. That also happens whenever a
 * symbol is not found, so it is needed only for a new vendor to shadow a name. */
SW_API sw_status sw_ascend_reload(void);

/* Operators */

/* Calls aclInit and aclnnInit, unless that is done or someone else has initialised ACL. Running an
 * operator does the same. */
SW_API sw_status sw_ascend_init(void);

/* Calls aclnnFinalize if sw_ascend_init took effect since it last did, and nobody else had
 * initialised ACL. No operator may still be queued. SW_ERROR_STATE while a context has an Ascend
 * device or another thread runs an operator. */
SW_API sw_status sw_ascend_finalize(void);

/* This struct and sw_ascend_argument never grow, so they have no `size`. */
typedef struct sw_ascend_tensor {
    void *data; /* On the device, at a multiple of the size of an element. */
    sw_dtype dtype;
    size_t rank;
    int64_t shape[SW_ASCEND_MAX_RANK];
    int64_t strides[SW_ASCEND_MAX_RANK]; /* In elements; 0 repeats one. */
    bool has_strides; /* Otherwise they are left 0, and the tensor is contiguous. */
} sw_ascend_tensor;

/* The type of an operator's parameter, and the fields of sw_ascend_argument that give its value. */
typedef enum sw_ascend_argument_kind {
    SW_ASCEND_POINTER = 0,        /* Any pointer, such as a text, or NULL for none: `values`. */
    SW_ASCEND_TENSOR = 1,         /* aclTensor: `tensors`. */
    SW_ASCEND_DYNAMIC_TENSOR = 2, /* The same, for an output whose shape the operator decides. */
    SW_ASCEND_TENSOR_LIST = 3,    /* aclTensorList: `count` of `tensors`. */
    SW_ASCEND_SCALAR = 4,         /* aclScalar of `dtype`: `real` for float32 and float64, and
                                     `integer` for integers and bool. */
    SW_ASCEND_INT_ARRAY = 5,      /* aclIntArray: `count` int64_t at `values`. */
    SW_ASCEND_FLOAT_ARRAY = 6,    /* aclFloatArray: `count` floats at `values`. */
    SW_ASCEND_BOOL_ARRAY = 7,     /* aclBoolArray: `count` bools at `values`. */
    SW_ASCEND_DTYPE = 8,          /* aclDataType: `dtype`. */
    SW_ASCEND_NUMBER = 9,         /* The C type of `dtype`, such as int64_t, bool or double; its
                                     value is given as a scalar's. */
} sw_ascend_argument_kind;

typedef struct sw_ascend_argument {
    sw_ascend_argument_kind kind;
    sw_dtype dtype;
    int64_t integer;
    double real;
    sw_ascend_tensor *tensors;
    const void *values;
    size_t count;
} sw_ascend_argument;

typedef struct sw_ascend_call {
    size_t size;      /* Set by the caller to sizeof(sw_ascend_call). */
    const char *name; /* Such as "aclnnAdd". */
    /* Those of its GetWorkspaceSize function, without the last two. */
    const sw_ascend_argument *arguments;
    size_t argument_count;
    void *stream;    /* An aclrtStream of this thread's context, or NULL for its default one. */
    void *workspace; /* Device memory, which must last until the stream has run the operator. */
    uint64_t workspace_bytes;
} sw_ascend_call;

/* Runs the operator's first phase alone, to learn how large a workspace it needs. */
SW_API sw_status sw_ascend_measure(const sw_ascend_call *call, uint64_t *workspace_bytes);

/* Queues the operator, in the context that this thread has from aclrtSetDevice. A workspace that is
 * too small is SW_ERROR_BUDGET, and nothing is queued. With a dynamic tensor, which is passed with
 * its largest shape, the call waits for the stream and then sets that tensor's rank and shape, in
 * which it is contiguous. */
SW_API sw_status sw_ascend_run(const sw_ascend_call *call);

/* Reads the shape of an aclTensor that the caller made. `shape` has room for SW_ASCEND_MAX_RANK. */
SW_API sw_status sw_ascend_read_shape(const void *acl_tensor, size_t *rank, int64_t *shape);

/* What was found */

/* None of these initialises ACL. */

typedef struct sw_ascend_info {
    size_t size; /* Set by the caller to sizeof(sw_ascend_info). */
    char root[SW_ASCEND_PATH_BYTES];
    const char *root_source; /* "already loaded", "ASCEND_HOME_PATH" or "usual folder"; static. */
    size_t group_count;
    size_t library_count;
    /* The functions for running operators that no library has, with commas between them. */
    char missing[SW_ASCEND_DETAIL_BYTES];
} sw_ascend_info;

typedef struct sw_ascend_group_info {
    size_t size;      /* Set by the caller to sizeof(sw_ascend_group_info). */
    const char *name; /* Such as "runtime" or "profiler"; static. */
    char path[SW_ASCEND_PATH_BYTES];
    bool loaded;
    size_t symbol_count;
    size_t found_count;
    char detail[SW_ASCEND_DETAIL_BYTES]; /* The missing symbols, or why it is not loaded. */
} sw_ascend_group_info;

typedef struct sw_ascend_library_info {
    size_t size;        /* Set by the caller to sizeof(sw_ascend_library_info). */
    const char *source; /* "ASCEND_CUSTOM_OPP_PATH", "config.ini" or "built-in"; static. */
    char path[SW_ASCEND_PATH_BYTES];
    bool loaded;
    bool warning;                        /* That it is not loaded looks like a mistake. */
    char detail[SW_ASCEND_DETAIL_BYTES]; /* Why it is not loaded. */
} sw_ascend_library_info;

/* Where CANN is, and how many groups and libraries there are. */
SW_API sw_status sw_ascend_get_info(sw_ascend_info *info);
/* The symbol groups, in the order of loading. */
SW_API sw_status sw_ascend_get_group(size_t index, sw_ascend_group_info *info);
/* The operator libraries, in the order of searching. A config.ini that cannot be read in full is
 * among them, as a warning. */
SW_API sw_status sw_ascend_get_library(size_t index, sw_ascend_library_info *info);

#ifdef __cplusplus
}
#endif

#endif
