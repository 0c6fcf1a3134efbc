#include "device/ascend/operators.h"

#include <inttypes.h>
#include <pthread.h>

#include "base/sized.h"
#include "device/ascend/arguments.h"

/* All under the lock, which is taken before those of the search and the runtime. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t holders;
static bool initialized;
static bool ours_to_finalize;

/* A call on its way through the two phases. */
typedef struct running {
    sw_ascend_call call;
    const sw_acl *acl;
    sw_aclnn aclnn;
    sw_ascend_operator phases;
    sw_ascend_arguments arguments;
    uint64_t workspace_bytes;
    sw_acl_executor *executor; /* Until it is launched. */
} running;

void sw_ascend_operators_hold(void) {
    pthread_mutex_lock(&lock);
    holders++;
    pthread_mutex_unlock(&lock);
}

void sw_ascend_operators_let_go(void) {
    pthread_mutex_lock(&lock);
    holders--;
    pthread_mutex_unlock(&lock);
}

/* aclInit prepares the operators too, so a CANN without aclnnInit works. By the same token, they
 * belong to whoever called aclInit. */
static sw_status initialize(const sw_acl *acl) {
    if (initialized)
        return SW_OK;
    sw_aclnn aclnn;
    SW_TRY(sw_ascend_find_functions(&aclnn));
    SW_TRY(sw_acl_start(acl, &ours_to_finalize));
    if (ours_to_finalize && aclnn.aclnnInit)
        SW_TRY(sw_acl_check(acl, aclnn.aclnnInit(NULL), "initialise its operators"));
    initialized = true;
    return SW_OK;
}

static sw_status finalize(const sw_acl *acl) {
    if (holders > 0)
        return sw_fail(SW_ERROR_STATE, "CANN's operators are in use; close each context that has "
                                       "an Ascend device, and let other threads' calls end");
    if (!initialized || !ours_to_finalize)
        return SW_OK;
    sw_aclnn aclnn;
    SW_TRY(sw_ascend_find_functions(&aclnn));
    if (!aclnn.aclnnInit || !aclnn.aclnnFinalize)
        return SW_OK;
    SW_TRY(sw_acl_check(acl, aclnn.aclnnFinalize(), "finalise its operators"));
    initialized = false;
    return SW_OK;
}

static sw_status change_state(sw_status (*change)(const sw_acl *acl)) {
    const sw_acl *acl;
    SW_TRY(sw_acl_load(&acl));
    pthread_mutex_lock(&lock);
    sw_status status = change(acl);
    pthread_mutex_unlock(&lock);
    return status;
}

sw_status sw_ascend_init(void) {
    return change_state(initialize);
}

sw_status sw_ascend_finalize(void) {
    return change_state(finalize);
}

static sw_status check_shapes_can_be_read(const sw_aclnn *aclnn) {
    if (!aclnn->aclGetViewShape)
        return sw_ascend_fail_missing("aclGetViewShape");
    return aclnn->delete_array ? SW_OK : sw_ascend_fail_missing(SW_DELETE_ARRAY_SYMBOL);
}

sw_status sw_ascend_read_shape(const void *acl_tensor, size_t *rank, int64_t *shape) {
    if (!acl_tensor || !rank || !shape)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the tensor, or a place for its rank or shape, is NULL; pass all three");
    const sw_acl *acl;
    sw_aclnn aclnn;
    SW_TRY(sw_acl_load(&acl));
    SW_TRY(sw_ascend_find_functions(&aclnn));
    SW_TRY(check_shapes_can_be_read(&aclnn));
    int64_t *lengths = NULL;
    uint64_t count = 0;
    SW_TRY(sw_acl_check(acl, aclnn.aclGetViewShape(acl_tensor, &lengths, &count), "read a shape"));
    for (size_t axis = 0; axis < count && count <= SW_ASCEND_MAX_RANK; axis++)
        shape[axis] = lengths[axis];
    aclnn.delete_array(lengths);
    if (count > SW_ASCEND_MAX_RANK)
        return sw_fail(SW_ERROR_ARGUMENT, "the tensor has %" PRIu64 " axes, and at most %d fit",
                       count, SW_ASCEND_MAX_RANK);
    *rank = count;
    return SW_OK;
}

static sw_status check_phase(const running *run, sw_acl_error result, const char *verb) {
    if (result == SW_ACL_SUCCESS)
        return SW_OK;
    const char *library = sw_os_function_path(run->phases.prepare);
    return sw_acl_check(run->acl, result,
                        sw_ascend_path_of("%s %s of %s", verb, run->call.name, library).text);
}

static sw_status prepare(running *run) {
    sw_aclnn_status result;
    sw_acl_executor *executor = NULL;
    SW_TRY(sw_ascend_arguments_make(&run->arguments, &run->aclnn, &run->call));
    SW_TRY(sw_ascend_arguments_pass(&run->arguments, run->phases.prepare, &run->workspace_bytes,
                                    &executor, &result));
    SW_TRY(check_phase(run, result, "prepare"));
    run->executor = executor;
    return SW_OK;
}

static bool has_dynamic_tensor(const sw_ascend_call *call) {
    for (size_t at = 0; at < call->argument_count; at++)
        if (call->arguments[at].kind == SW_ASCEND_DYNAMIC_TENSOR)
            return true;
    return false;
}

static sw_status read_dynamic_shapes(const running *run) {
    SW_TRY(check_phase(run, run->acl->aclrtSynchronizeStream(run->call.stream), "finish"));
    for (size_t at = 0; at < run->call.argument_count; at++) {
        if (run->call.arguments[at].kind != SW_ASCEND_DYNAMIC_TENSOR)
            continue;
        sw_ascend_tensor *tensor = run->call.arguments[at].tensors;
        sw_ascend_tensor found = {.data = tensor->data, .dtype = tensor->dtype};
        SW_TRY(sw_ascend_read_shape(run->arguments.values[at].pointer, &found.rank, found.shape));
        *tensor = found;
    }
    return SW_OK;
}

/* The second phase uses up the executor, whether or not it succeeds. */
static sw_status launch(running *run) {
    const sw_ascend_call *call = &run->call;
    uint64_t bytes = run->workspace_bytes;
    uint64_t given = call->workspace ? call->workspace_bytes : 0;
    if (bytes > given)
        return sw_fail(SW_ERROR_BUDGET, "%s needs a workspace of %s bytes, and has %s", call->name,
                       sw_count_text(bytes).text, sw_count_text(given).text);
    bool dynamic = has_dynamic_tensor(call);
    if (dynamic)
        SW_TRY(check_shapes_can_be_read(&run->aclnn));
    sw_acl_executor *executor = run->executor;
    run->executor = NULL;
    SW_TRY(check_phase(
        run, run->phases.launch(bytes ? call->workspace : NULL, bytes, executor, call->stream),
        "launch"));
    return dynamic ? read_dynamic_shapes(run) : SW_OK;
}

/* The hooks lend the thread an arena for the call's objects. Without any one of them it would leak
 * or outlive the call, so then the objects come from the heap. */
static sw_status go_through_phases(running *run, bool only_first) {
    const sw_aclnn *aclnn = &run->aclnn;
    bool has_arena =
        aclnn->InitHugeMemThreadLocal && aclnn->ReleaseHugeMem && aclnn->UnInitHugeMemThreadLocal;
    if (has_arena)
        aclnn->InitHugeMemThreadLocal(NULL, false);
    sw_status status = prepare(run);
    if (status == SW_OK && !only_first)
        status = launch(run);
    if (run->executor && aclnn->aclDestroyAclOpExecutor)
        aclnn->aclDestroyAclOpExecutor(run->executor);
    sw_ascend_arguments_destroy(&run->arguments);
    if (has_arena) {
        aclnn->ReleaseHugeMem(NULL, false);
        aclnn->UnInitHugeMemThreadLocal(NULL, false);
    }
    return status;
}

static sw_status read_call(const sw_ascend_call *given, sw_ascend_call *call) {
    *call = (sw_ascend_call){0};
    SW_TRY(sw_sized_read(call, sizeof *call, given, "sw_ascend_call"));
    if (!call->name || (!call->arguments && call->argument_count > 0))
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the operator's name or its arguments are NULL; set `name` and `arguments`");
    if (call->argument_count > SW_ASCEND_MAX_ARGUMENTS)
        return sw_fail(SW_ERROR_ARGUMENT, "%s is given %zu arguments, and at most %d can be passed",
                       call->name, call->argument_count, SW_ASCEND_MAX_ARGUMENTS);
    return SW_OK;
}

static sw_status perform(const sw_ascend_call *call, bool only_first, uint64_t *workspace_bytes) {
    running run;
    run.executor = NULL;
    run.workspace_bytes = 0;
    SW_TRY(read_call(call, &run.call));
    SW_TRY(sw_acl_load(&run.acl));
    SW_TRY(sw_ascend_find_operator(run.call.name, &run.phases, &run.aclnn));
    sw_ascend_operators_hold();
    sw_status status = sw_ascend_init();
    if (status == SW_OK)
        status = go_through_phases(&run, only_first);
    sw_ascend_operators_let_go();
    *workspace_bytes = run.workspace_bytes;
    return status;
}

sw_status sw_ascend_measure(const sw_ascend_call *call, uint64_t *workspace_bytes) {
    if (!workspace_bytes)
        return sw_fail(SW_ERROR_ARGUMENT, "`workspace_bytes` is NULL; pass where to put the size");
    return perform(call, true, workspace_bytes);
}

sw_status sw_ascend_run(const sw_ascend_call *call) {
    uint64_t workspace_bytes;
    return perform(call, false, &workspace_bytes);
}
