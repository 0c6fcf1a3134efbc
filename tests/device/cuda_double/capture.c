/* Enough of capturing a graph to tell whether a call has ruined it. Nothing is captured. The
 * contract does not list the calls that are unsafe meanwhile, so all that need a context are. */
#include "double.h"

static _Thread_local unsigned thread_mode;
static sw_cuda_stream capturing;
static bool ruined;

sw_cuda_result check_capture(void) {
    if (!capturing || thread_mode == SW_CUDA_CAPTURE_RELAXED)
        return SW_CUDA_SUCCESS;
    ruined = true;
    return CAPTURE_UNSUPPORTED;
}

sw_cuda_result cuThreadExchangeStreamCaptureMode(unsigned *mode) {
    unsigned earlier = thread_mode;
    thread_mode = *mode;
    *mode = earlier;
    return SW_CUDA_SUCCESS;
}

sw_cuda_result cuStreamBeginCapture_v2(sw_cuda_stream stream, unsigned mode) {
    take_lock();
    if (capturing || !stream || mode != 0)
        die("only one capture in the global mode is imitated");
    capturing = stream;
    ruined = false;
    return end_call(SW_CUDA_SUCCESS);
}

sw_cuda_result cuStreamEndCapture(sw_cuda_stream stream, void **graph) {
    take_lock();
    if (stream != capturing)
        return end_call(INVALID_VALUE);
    capturing = NULL;
    *graph = NULL;
    return end_call(ruined ? CAPTURE_INVALIDATED : SW_CUDA_SUCCESS);
}

sw_cuda_result cuGraphDestroy(void *graph) {
    return graph ? INVALID_VALUE : SW_CUDA_SUCCESS;
}
