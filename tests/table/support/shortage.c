#include "shortage.h"

#include <errno.h>

#include "base/os_memory.h"
#include "base/os_thread.h"

fault shortage = {.error = ENOMEM};

sw_status ask_system(void) {
    return strikes(&shortage) ? sw_fail_errno(SW_ERROR_SYSTEM, shortage.error, "none left") : SW_OK;
}

WRAPPED(sw_os_allocate);
WRAPPED(sw_os_reserve);
WRAPPED(sw_os_commit);
WRAPPED(sw_os_thread_start);

void *__wrap_sw_os_allocate(size_t bytes) {
    return ask_system() == SW_OK ? __real_sw_os_allocate(bytes) : NULL;
}

sw_status __wrap_sw_os_reserve(size_t bytes, void **base) {
    SW_TRY(ask_system());
    return __real_sw_os_reserve(bytes, base);
}

sw_status __wrap_sw_os_commit(void *base, size_t old_bytes, size_t new_bytes) {
    SW_TRY(ask_system());
    return __real_sw_os_commit(base, old_bytes, new_bytes);
}

sw_status __wrap_sw_os_thread_start(const char *name, void *(*run)(void *), void *argument,
                                    pthread_t *thread) {
    SW_TRY(ask_system());
    return __real_sw_os_thread_start(name, run, argument, thread);
}

bool met_shortage(sw_status status) {
    if (status == SW_OK)
        return false;
    FAILS(status, SW_ERROR_SYSTEM, "none left");
    assert_true(shortage.length > 0);
    heal(&shortage);
    return true;
}
