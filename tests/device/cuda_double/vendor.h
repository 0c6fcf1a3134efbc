/* What double/core.h needs to know of CUDA. */
#ifndef CUDA_DOUBLE_VENDOR_H
#define CUDA_DOUBLE_VENDOR_H

#include "device/cuda/driver.h"

#define DOUBLE_NAME "CUDA double"
/* Such as cuInit=100. */
#define FAILURE_VARIABLE "CUDA_DOUBLE_FAIL"

typedef sw_cuda_result outcome;

enum {
    ALIGNMENT = 256
};

enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    FOREIGN_HANDLE = INVALID_HANDLE,
    NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700,
    ALREADY_REGISTERED = 712,
    NOT_REGISTERED = 713,
    TASK_FAILED = 719,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
};

#endif
