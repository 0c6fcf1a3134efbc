#include "base.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

void *_Znam(size_t bytes);

enum {
    /* Handles are used in turn, so that a stale one stays dead for long. */
    HANDLES = 2048,
    MAX_ITEMS = 16,
    STORAGE_ALIGNMENT = 32,
    USUAL_WORKSPACE_BYTES = 256,
    MOST_BYTES_OVERWRITTEN = 1 << 16,
};

typedef enum kind {
    DEAD,
    TENSOR,
    SCALAR,
    INT_ARRAY,
    FLOAT_ARRAY,
    BOOL_ARRAY,
    TENSOR_LIST,
    EXECUTOR,
} kind;

typedef struct handle {
    kind kind;
    uint64_t serial;
    union {
        view tensor;
        struct {
            bool floating;
            double real;
            int64_t whole;
        } scalar;
        struct {
            size_t count;
            int64_t items[MAX_ITEMS];
        } array;
        struct {
            operation planned;
            const sw_acl_tensor *tensors[MAX_OPERANDS];
        } executor;
    };
} handle;

/* Where a thread is among the huge-memory hooks. */
typedef enum arena_state {
    CLOSED,
    OPEN,
    RELEASED,
} arena_state;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static handle handles[HANDLES];
static uint64_t serials;
static bool initialized;
static bool finalized;
static _Thread_local arena_state arena;
static _Thread_local int live_in_arena;

static handle *create(kind wanted) {
    if (arena == RELEASED)
        double_die("an object was made in an arena that was released");
    live_in_arena += arena == OPEN;
    pthread_mutex_lock(&lock);
    for (uint64_t first = ++serials; handles[serials % HANDLES].kind != DEAD; serials++)
        if (serials - first == HANDLES)
            double_die("operators' arguments or executors leak");
    handle *made = &handles[serials % HANDLES];
    made->kind = wanted;
    made->serial = serials;
    pthread_mutex_unlock(&lock);
    return made;
}

static handle *find(const void *object, kind wanted) {
    handle *found = (handle *)object;
    if ((uintptr_t)object - (uintptr_t)handles >= sizeof handles || found->kind != wanted)
        double_die(wanted == EXECUTOR ? "an executor was used again"
                                      : "an argument is destroyed already, or of another kind");
    return found;
}

static outcome destroy(const void *object, kind wanted) {
    if (!object)
        return 0;
    handle *found = find(object, wanted);
    live_in_arena -= arena == OPEN;
    pthread_mutex_lock(&lock);
    found->kind = DEAD;
    pthread_mutex_unlock(&lock);
    return 0;
}

__attribute__((destructor)) static void check_objects_were_destroyed(void) {
    for (size_t i = 0; i < HANDLES; i++)
        if (handles[i].kind != DEAD)
            double_die("an operator's argument or executor leaked");
}

static outcome change_state(const char *function, bool starting) {
    outcome refusal = double_note(function);
    pthread_mutex_lock(&lock);
    if (initialized == starting)
        double_die("aclnnInit and aclnnFinalize do not take turns");
    if (!refusal) {
        initialized = starting;
        finalized = !starting;
    }
    pthread_mutex_unlock(&lock);
    return refusal;
}

sw_aclnn_status aclnnInit(const char *configuration) {
    return configuration ? PARAM_INVALID : change_state(__func__, true);
}

sw_aclnn_status aclnnFinalize(void) {
    return change_state(__func__, false);
}

static void turn_arena(const char *hook, const void *first, bool second, arena_state from,
                       arena_state to) {
    double_note(hook);
    if (first || second || arena != from || live_in_arena != 0)
        double_die("a huge-memory hook came out of order");
    arena = to;
}

int InitHugeMemThreadLocal(void *first, bool second) {
    turn_arena(__func__, first, second, CLOSED, OPEN);
    return 0;
}

void ReleaseHugeMem(void *first, bool second) {
    turn_arena(__func__, first, second, OPEN, RELEASED);
}

void UnInitHugeMemThreadLocal(void *first, bool second) {
    turn_arena(__func__, first, second, RELEASED, CLOSED);
}

/* The elements from the first to the last. */
static int64_t extent_of(const view *of) {
    int64_t extent = 1;
    for (int axis = 0; axis < of->rank; axis++)
        extent += (of->shape[axis] - 1) * of->strides[axis];
    return count_elements(of) ? extent : 0;
}

static size_t bytes_spanned(const view *of) {
    return (size_t)extent_of(of) * element_bytes(of->dtype);
}

sw_acl_tensor *aclCreateTensor(const int64_t *shape, uint64_t rank, int dtype,
                               const int64_t *strides, int64_t offset, int format,
                               const int64_t *storage, uint64_t storage_rank, void *data) {
    if (double_note(__func__) || rank > MAX_RANK)
        return NULL;
    if ((uintptr_t)data % STORAGE_ALIGNMENT)
        double_die("a tensor's storage is not aligned");
    view described = {.data = (char *)((uintptr_t)data + offset * element_bytes(dtype)),
                      .dtype = dtype,
                      .rank = (int)rank};
    memcpy(described.shape, shape, rank * sizeof *shape);
    memcpy(described.strides, strides, rank * sizeof *strides);
    if (offset < 0 || storage_rank != 1 || storage[0] < offset + extent_of(&described) ||
        (rank < 3 && format != SW_ACL_FORMAT_ND))
        double_die("a tensor's view does not fit its storage");
    handle *made = create(TENSOR);
    made->tensor = described;
    return (sw_acl_tensor *)made;
}

sw_acl_scalar *aclCreateScalar(void *value, int dtype) {
    if (double_note(__func__))
        return NULL;
    handle *made = create(SCALAR);
    made->scalar.floating = dtype == SW_ACL_FLOAT || dtype == SW_ACL_DOUBLE;
    if (made->scalar.floating) {
        made->scalar.real = dtype == SW_ACL_FLOAT ? *(float *)value : *(double *)value;
    } else if (dtype == SW_ACL_INT32 || dtype == SW_ACL_INT64) {
        made->scalar.whole = dtype == SW_ACL_INT32 ? *(int32_t *)value : *(int64_t *)value;
        made->scalar.real = (double)made->scalar.whole;
    } else {
        double_die("a scalar of that type is not imitated");
    }
    return (sw_acl_scalar *)made;
}

static void *create_array(const char *function, kind wanted, const void *items, size_t count,
                          size_t item_bytes) {
    if (double_note(function) || count > MAX_ITEMS)
        return NULL;
    handle *made = create(wanted);
    made->array.count = count;
    if (count > 0)
        memcpy(made->array.items, items, count * item_bytes);
    return made;
}

sw_acl_int_array *aclCreateIntArray(const int64_t *items, uint64_t count) {
    return create_array(__func__, INT_ARRAY, items, count, sizeof *items);
}

sw_acl_float_array *aclCreateFloatArray(const float *items, uint64_t count) {
    return create_array(__func__, FLOAT_ARRAY, items, count, sizeof *items);
}

sw_acl_bool_array *aclCreateBoolArray(const bool *items, uint64_t count) {
    return create_array(__func__, BOOL_ARRAY, items, count, sizeof *items);
}

sw_acl_tensor_list *aclCreateTensorList(const sw_acl_tensor *const *items, uint64_t count) {
    return create_array(__func__, TENSOR_LIST, (const void *)items, count, sizeof(void *));
}

sw_aclnn_status aclDestroyTensor(const sw_acl_tensor *tensor) {
    double_note(__func__);
    return destroy(tensor, TENSOR);
}

sw_aclnn_status aclDestroyScalar(const sw_acl_scalar *scalar) {
    double_note(__func__);
    return destroy(scalar, SCALAR);
}

sw_aclnn_status aclDestroyIntArray(const sw_acl_int_array *array) {
    return destroy(array, INT_ARRAY);
}

sw_aclnn_status aclDestroyFloatArray(const sw_acl_float_array *array) {
    return destroy(array, FLOAT_ARRAY);
}

sw_aclnn_status aclDestroyBoolArray(const sw_acl_bool_array *array) {
    return destroy(array, BOOL_ARRAY);
}

sw_aclnn_status aclDestroyTensorList(const sw_acl_tensor_list *list) {
    const handle *found = find(list, TENSOR_LIST);
    for (size_t i = 0; i < found->array.count; i++)
        destroy((const void *)(intptr_t)found->array.items[i], TENSOR);
    return destroy(list, TENSOR_LIST);
}

sw_aclnn_status aclDestroyAclOpExecutor(sw_acl_executor *executor) {
    double_note(__func__);
    return executor ? destroy(executor, EXECUTOR) : PARAM_NULLPTR;
}

sw_aclnn_status aclGetViewShape(const sw_acl_tensor *tensor, int64_t **shape, uint64_t *rank) {
    const view *found = double_view(tensor);
    outcome refusal = double_note(__func__);
    if (refusal)
        return refusal;
    *rank = (uint64_t)found->rank;
    *shape = memcpy(_Znam(*rank * sizeof **shape), found->shape, *rank * sizeof **shape);
    return 0;
}

const view *double_view(const sw_acl_tensor *tensor) {
    return &find(tensor, TENSOR)->tensor;
}

bool double_scalar(const sw_acl_scalar *scalar, int dtype, number *value) {
    const handle *found = find(scalar, SCALAR);
    if (is_floating(dtype))
        value->real = (float)found->scalar.real;
    else
        value->whole = found->scalar.whole;
    return is_floating(dtype) || !found->scalar.floating;
}

const void *double_items(const void *array, size_t *count) {
    const handle *found = array;
    if (found->kind < INT_ARRAY || found->kind > TENSOR_LIST)
        double_die("an array is destroyed already, or is none");
    *count = found->array.count;
    return found->array.items;
}

void double_reshape(const operation *running, int64_t length) {
    pthread_mutex_lock(&lock);
    handle *output = &handles[running->output_serial % HANDLES];
    if (output->kind == TENSOR && output->serial == running->output_serial)
        output->tensor.shape[0] = length;
    pthread_mutex_unlock(&lock);
}

static bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* A real operator copies such a tensor into its workspace, however large it is. */
static uint64_t bytes_to_make_contiguous(const view *of) {
    if (extent_of(of) == count_elements(of))
        return 0;
    const char *more = getenv("ASCEND_DOUBLE_STRIDED_WORKSPACE");
    return count_elements(of) * element_bytes(of->dtype) + (more ? strtoull(more, NULL, 10) : 0);
}

outcome double_prepare(operation *planned, const sw_acl_tensor *const *tensors,
                       uint64_t *workspace_bytes, sw_acl_executor **executor) {
    outcome refusal = double_check_context();
    if (refusal)
        return refusal;
    const char *usual = getenv("ASCEND_DOUBLE_WORKSPACE");
    planned->workspace_bytes = usual ? strtoull(usual, NULL, 10) : USUAL_WORKSPACE_BYTES;
    planned->output_serial = find(tensors[0], TENSOR)->serial;
    const view *out = &planned->operands[0];
    for (int i = 0; i < planned->count; i++) {
        const view *operand = double_view(tensors[i]);
        planned->operands[i] = *operand;
        planned->workspace_bytes += bytes_to_make_contiguous(operand);
        if (overlap(out->data, bytes_spanned(out), operand->data, bytes_spanned(operand)) &&
            memcmp(out, operand, sizeof *out) != 0)
            return double_refuse(PARAM_INVALID, "an input partly overlaps the output");
    }
    handle *made = create(EXECUTOR);
    made->executor.planned = *planned;
    for (int i = 0; i < planned->count; i++)
        made->executor.tensors[i] = tensors[i];
    *workspace_bytes = planned->workspace_bytes;
    *executor = (sw_acl_executor *)made;
    return 0;
}

static void run(const void *data) {
    const operation *queued = data;
    size_t bytes = queued->workspace_bytes;
    for (int i = 0; i < queued->count; i++)
        double_expose(queued->operands[i].data, bytes_spanned(&queued->operands[i]));
    double_expose(queued->workspace, bytes);
    if (bytes > 0)
        memset(queued->workspace, 0xEE,
               bytes < MOST_BYTES_OVERWRITTEN ? bytes : MOST_BYTES_OVERWRITTEN);
    queued->compute(queued);
}

static outcome check_memory(const operation *planned, uint64_t workspace_bytes) {
    if (workspace_bytes < planned->workspace_bytes)
        return double_refuse(PARAM_INVALID, "the workspace is too small");
    if (workspace_bytes > 0 && !double_is_device_memory(planned->workspace, workspace_bytes))
        return double_refuse(PARAM_INVALID, "the workspace is not this device's memory");
    for (int i = 0; i < planned->count; i++) {
        const view *operand = &planned->operands[i];
        size_t bytes = bytes_spanned(operand);
        if (bytes > 0 && !double_is_device_memory(operand->data, bytes))
            return double_refuse(PARAM_INVALID, "a tensor is not in this device's memory");
        if (overlap(planned->workspace, workspace_bytes, operand->data, bytes))
            return double_refuse(PARAM_INVALID, "a tensor overlaps the workspace");
    }
    return 0;
}

outcome double_launch(const char *name, void *workspace, uint64_t workspace_bytes,
                      sw_acl_executor *executor, void *stream) {
    const handle *found = find(executor, EXECUTOR);
    operation planned = found->executor.planned;
    for (int i = 0; i < planned.count; i++)
        find(found->executor.tensors[i], TENSOR);
    destroy(executor, EXECUTOR);
    pthread_mutex_lock(&lock);
    if (finalized || strncmp(planned.name, name, strlen(name)) != 0)
        double_die("an operator was launched after aclnnFinalize, or with another's executor");
    pthread_mutex_unlock(&lock);
    planned.workspace = workspace;
    outcome refusal = double_note(name);
    if (refusal || (refusal = double_check_context()) ||
        (refusal = check_memory(&planned, workspace_bytes)))
        return refusal;
    return double_enqueue_unexposed(stream, run, &planned, sizeof planned);
}
