#include "device/ascend/arguments.h"

#include "base/numbers.h"
#include "base/os_memory.h"

/* Fails unless both halves of an object's life are there. */
#define TRY_PAIR(aclnn, Type)                                  \
    do {                                                       \
        if (!(aclnn)->aclCreate##Type)                         \
            return sw_ascend_fail_missing("aclCreate" #Type);  \
        if (!(aclnn)->aclDestroy##Type)                        \
            return sw_ascend_fail_missing("aclDestroy" #Type); \
    } while (0)

enum {
    STORAGE_ALIGNMENT = 64
};

typedef struct element_type {
    sw_dtype dtype;
    int code;
    ffi_type *number; /* NULL if C has no such type. */
} element_type;

static const element_type TYPES[] = {
    {SW_FLOAT32, SW_ACL_FLOAT, &ffi_type_float},
    {SW_INT32, SW_ACL_INT32, &ffi_type_sint32},
    {SW_INT64, SW_ACL_INT64, &ffi_type_sint64},
    {SW_BOOL, SW_ACL_BOOL, &ffi_type_uint8},
    {SW_FLOAT16, SW_ACL_FLOAT16, NULL},
    {SW_BFLOAT16, SW_ACL_BF16, NULL},
    {SW_FLOAT64, SW_ACL_DOUBLE, &ffi_type_double},
    {SW_INT16, SW_ACL_INT16, &ffi_type_sint16},
    {SW_INT8, SW_ACL_INT8, &ffi_type_sint8},
    {SW_UINT64, SW_ACL_UINT64, &ffi_type_uint64},
    {SW_UINT32, SW_ACL_UINT32, &ffi_type_uint32},
    {SW_UINT16, SW_ACL_UINT16, &ffi_type_uint16},
    {SW_UINT8, SW_ACL_UINT8, &ffi_type_uint8},
    {SW_COMPLEX64, SW_ACL_COMPLEX64, NULL},
    {SW_COMPLEX128, SW_ACL_COMPLEX128, NULL},
    {SW_INT4, SW_ACL_INT4, NULL},
};

static sw_status find_type(sw_dtype dtype, const element_type **type) {
    for (*type = TYPES; *type < TYPES + SW_COUNT_OF(TYPES); ++*type)
        if ((*type)->dtype == dtype)
            return SW_OK;
    const char *name = sw_dtype_name(dtype);
    return sw_fail(SW_ERROR_ARGUMENT,
                   "its dtype is %s, which Stepwell cannot pass to CANN; convert it, or pass its "
                   "bytes as uint8",
                   name ? name : "unknown");
}

static sw_status check_made(const void *object) {
    return object ? SW_OK
                  : sw_fail(SW_ERROR_SYSTEM, "CANN has no memory to describe it; free some");
}

static sw_status check_items(const void *items, size_t count) {
    if (!items && count > 0)
        return sw_fail(SW_ERROR_ARGUMENT, "it points to NULL; to leave it out, pass it as "
                                          "SW_ASCEND_POINTER");
    return SW_OK;
}

/* Gives the strides, and the number of elements from the first to the last. */
static sw_status lay_out(const sw_ascend_tensor *tensor, int64_t *strides, int64_t *extent) {
    if (tensor->rank > SW_ASCEND_MAX_RANK)
        return sw_fail(SW_ERROR_ARGUMENT, "it has %zu axes, and CANN takes at most %d; merge some",
                       tensor->rank, SW_ASCEND_MAX_RANK);
    bool empty = false;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        if (!tensor->has_strides && tensor->strides[axis] != 0)
            return sw_fail(SW_ERROR_ARGUMENT, "it has strides; set has_strides too");
        empty = empty || tensor->shape[axis] == 0;
    }
    *extent = 1;
    for (size_t axis = tensor->rank; axis-- > 0;) {
        int64_t length = tensor->shape[axis];
        int64_t span;
        strides[axis] = tensor->has_strides ? tensor->strides[axis] : *extent;
        if (length < 0 || strides[axis] < 0 ||
            __builtin_mul_overflow(length ? length - 1 : 0, strides[axis], &span) ||
            __builtin_add_overflow(*extent, span, extent))
            return sw_fail(SW_ERROR_ARGUMENT,
                           "the length or stride of its axis %zu is negative or too large", axis);
    }
    *extent = empty ? 0 : *extent;
    return SW_OK;
}

/* Operators such as convolution insist on the format that frameworks give each rank. */
static int format_of(size_t rank) {
    static const int formats[] = {SW_ACL_FORMAT_NCL, SW_ACL_FORMAT_NCHW, SW_ACL_FORMAT_NCDHW};
    return rank >= 3 && rank <= 5 ? formats[rank - 3] : SW_ACL_FORMAT_ND;
}

/* A tensor's storage must be aligned, so it starts this many elements early. That is within the
 * same allocation, which is aligned too. */
static int64_t elements_before(const sw_ascend_tensor *tensor) {
    return (int64_t)((uintptr_t)tensor->data % STORAGE_ALIGNMENT * 8 /
                     sw_dtype_bits(tensor->dtype));
}

static sw_status make_tensor(const sw_aclnn *aclnn, const sw_ascend_tensor *tensor, void **made) {
    TRY_PAIR(aclnn, Tensor);
    const element_type *type;
    int64_t strides[SW_ASCEND_MAX_RANK];
    int64_t extent;
    SW_TRY(check_items(tensor, 1));
    SW_TRY(find_type(tensor->dtype, &type));
    SW_TRY(lay_out(tensor, strides, &extent));
    int64_t offset = elements_before(tensor);
    uintptr_t storage = (uintptr_t)tensor->data - offset * sw_dtype_bits(tensor->dtype) / 8;
    if (storage % STORAGE_ALIGNMENT != 0)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "its data is not aligned to its %s elements; copy it to an address that is",
                       sw_dtype_name(tensor->dtype));
    if (__builtin_add_overflow(extent, offset, &extent))
        return sw_fail(SW_ERROR_ARGUMENT, "its lengths or strides are too large");
    *made = aclnn->aclCreateTensor(tensor->shape, tensor->rank, type->code, strides, offset,
                                   format_of(tensor->rank), &extent, 1, (void *)storage);
    return check_made(*made);
}

/* Once it exists, the list owns its tensors. */
static sw_status make_list(const sw_aclnn *aclnn, const sw_ascend_argument *given, void **made) {
    TRY_PAIR(aclnn, TensorList);
    SW_TRY(check_items(given->tensors, given->count));
    if (given->count > UINT32_MAX)
        return sw_fail(SW_ERROR_ARGUMENT, "its count of %zu tensors is too large", given->count);
    void **tensors = sw_os_allocate((given->count + 1) * sizeof *tensors);
    if (!tensors)
        return SW_ERROR_SYSTEM;
    sw_status status = SW_OK;
    for (size_t i = 0; i < given->count && status == SW_OK; i++)
        status = make_tensor(aclnn, &given->tensors[i], &tensors[i]);
    if (status == SW_OK) {
        *made = aclnn->aclCreateTensorList((const sw_acl_tensor *const *)tensors, given->count);
        status = check_made(*made);
    }
    for (size_t i = 0; status != SW_OK && tensors[i]; i++)
        aclnn->aclDestroyTensor(tensors[i]);
    sw_os_free(tensors);
    return status;
}

static sw_status make_number(const sw_ascend_argument *given, const element_type **type,
                             sw_ascend_value *value) {
    SW_TRY(find_type(given->dtype, type));
    if (!(*type)->number)
        return sw_fail(SW_ERROR_ARGUMENT, "a number cannot be %s; make it float32 or int64",
                       sw_dtype_name(given->dtype));
    bool is_real = given->dtype == SW_FLOAT32 || given->dtype == SW_FLOAT64;
    if (is_real ? given->integer != 0 : given->real != 0)
        return sw_fail(SW_ERROR_ARGUMENT, "its dtype is %s; give its value in `%s` alone",
                       sw_dtype_name(given->dtype), is_real ? "real" : "integer");
    size_t bytes = (*type)->number->size;
    if (given->dtype == SW_FLOAT32)
        value->float32 = (float)given->real;
    else if (given->dtype == SW_FLOAT64)
        value->float64 = given->real;
    else if (bytes == sizeof(int8_t))
        value->int8 = (int8_t)(given->dtype == SW_BOOL ? given->integer != 0 : given->integer);
    else if (bytes == sizeof(int16_t))
        value->int16 = (int16_t)given->integer;
    else if (bytes == sizeof(int32_t))
        value->int32 = (int32_t)given->integer;
    else
        value->int64 = given->integer;
    return SW_OK;
}

static sw_status make_scalar(const sw_aclnn *aclnn, const sw_ascend_argument *given, void **made) {
    TRY_PAIR(aclnn, Scalar);
    const element_type *type;
    sw_ascend_value value;
    SW_TRY(make_number(given, &type, &value));
    *made = aclnn->aclCreateScalar(&value, type->code);
    return check_made(*made);
}

static sw_status make_array(const sw_aclnn *aclnn, const sw_ascend_argument *given, void **made) {
    SW_TRY(check_items(given->values, given->count));
    if (given->kind == SW_ASCEND_INT_ARRAY) {
        TRY_PAIR(aclnn, IntArray);
        *made = aclnn->aclCreateIntArray(given->values, given->count);
    } else if (given->kind == SW_ASCEND_FLOAT_ARRAY) {
        TRY_PAIR(aclnn, FloatArray);
        *made = aclnn->aclCreateFloatArray(given->values, given->count);
    } else {
        TRY_PAIR(aclnn, BoolArray);
        *made = aclnn->aclCreateBoolArray(given->values, given->count);
    }
    return check_made(*made);
}

static sw_status make(const sw_aclnn *aclnn, const sw_ascend_argument *given, ffi_type **passed_as,
                      sw_ascend_value *value) {
    const element_type *type;
    *passed_as = &ffi_type_pointer;
    switch (given->kind) {
    case SW_ASCEND_POINTER:
        value->pointer = (void *)given->values;
        return SW_OK;
    case SW_ASCEND_TENSOR:
    case SW_ASCEND_DYNAMIC_TENSOR:
        return make_tensor(aclnn, given->tensors, &value->pointer);
    case SW_ASCEND_TENSOR_LIST:
        return make_list(aclnn, given, &value->pointer);
    case SW_ASCEND_SCALAR:
        return make_scalar(aclnn, given, &value->pointer);
    case SW_ASCEND_INT_ARRAY:
    case SW_ASCEND_FLOAT_ARRAY:
    case SW_ASCEND_BOOL_ARRAY:
        return make_array(aclnn, given, &value->pointer);
    case SW_ASCEND_DTYPE:
        SW_TRY(find_type(given->dtype, &type));
        *passed_as = &ffi_type_sint32;
        value->int32 = type->code;
        return SW_OK;
    case SW_ASCEND_NUMBER:
        SW_TRY(make_number(given, &type, value));
        *passed_as = type->number;
        return SW_OK;
    }
    return sw_fail(SW_ERROR_ARGUMENT, "its kind is %d; use one of sw_ascend_argument_kind",
                   given->kind);
}

sw_status sw_ascend_arguments_make(sw_ascend_arguments *made, const sw_aclnn *aclnn,
                                   const sw_ascend_call *call) {
    made->aclnn = aclnn;
    made->given = call->arguments;
    for (made->count = 0; made->count < call->argument_count; made->count++) {
        size_t at = made->count;
        sw_status status = make(aclnn, &made->given[at], &made->types[at], &made->values[at]);
        if (status != SW_OK)
            return sw_fail_errno(status, sw_last_errno(), "cannot pass argument %zu of %s: %s", at,
                                 call->name, sw_last_error());
    }
    return SW_OK;
}

void sw_ascend_arguments_destroy(sw_ascend_arguments *made) {
    const sw_aclnn *aclnn = made->aclnn;
    for (size_t at = 0; at < made->count; at++) {
        sw_ascend_argument_kind kind = made->given[at].kind;
        const sw_ascend_value *value = &made->values[at];
        if (kind == SW_ASCEND_TENSOR || kind == SW_ASCEND_DYNAMIC_TENSOR)
            aclnn->aclDestroyTensor(value->pointer);
        else if (kind == SW_ASCEND_TENSOR_LIST)
            aclnn->aclDestroyTensorList(value->pointer);
        else if (kind == SW_ASCEND_SCALAR)
            aclnn->aclDestroyScalar(value->pointer);
        else if (kind == SW_ASCEND_INT_ARRAY)
            aclnn->aclDestroyIntArray(value->pointer);
        else if (kind == SW_ASCEND_FLOAT_ARRAY)
            aclnn->aclDestroyFloatArray(value->pointer);
        else if (kind == SW_ASCEND_BOOL_ARRAY)
            aclnn->aclDestroyBoolArray(value->pointer);
    }
}

sw_status sw_ascend_arguments_pass(sw_ascend_arguments *made, sw_os_function prepare,
                                   uint64_t *workspace_bytes, sw_acl_executor **executor,
                                   sw_aclnn_status *result) {
    size_t count = made->count;
    made->types[count] = made->types[count + 1] = &ffi_type_pointer;
    made->values[count].pointer = workspace_bytes;
    made->values[count + 1].pointer = (void *)executor;
    void *places[SW_ASCEND_MAX_ARGUMENTS + 2];
    for (size_t at = 0; at < count + 2; at++)
        places[at] = &made->values[at];
    ffi_cif prototype;
    if (ffi_prep_cif(&prototype, FFI_DEFAULT_ABI, (unsigned)count + 2, &ffi_type_sint32,
                     made->types) != FFI_OK)
        return sw_fail(SW_ERROR_UNAVAILABLE, "libffi cannot call operators on this machine");
    ffi_sarg returned;
    ffi_call(&prototype, prepare, &returned, places);
    *result = (sw_aclnn_status)returned;
    return SW_OK;
}
