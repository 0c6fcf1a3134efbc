#include "base/os_thread.h"

#include <link.h>
#include <sched.h>
#include <signal.h>
#include <sys/random.h>
#include <time.h>

#include "base/error.h"
#include "base/os_call.h"

enum {
    STACK_BYTES = 1 << 20
};

/* The C library puts the thread-local data of the program and its libraries within each stack. */
static int add_thread_local_bytes(struct dl_phdr_info *object, size_t size, void *total) {
    (void)size;
    for (size_t i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_TLS)
            *(size_t *)total += object->dlpi_phdr[i].p_memsz + object->dlpi_phdr[i].p_align;
    return 0;
}

static size_t stack_bytes = STACK_BYTES;

/* Once, since the loader's lock may stay taken in a forked child. The data of a library that is
 * loaded later lies elsewhere. */
__attribute__((constructor)) static void measure_stacks(void) {
    dl_iterate_phdr(add_thread_local_bytes, &stack_bytes);
}

/* Blocking the signal of a fault would end the process without its handler. */
static void block_signals(sigset_t *callers) {
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGSYS);
    pthread_sigmask(SIG_SETMASK, &blocked, callers);
}

sw_status sw_os_thread_start(const char *name, void *(*run)(void *), void *argument,
                             pthread_t *thread) {
    /* Naming a thread opens a file, which could hide a closed one from the thread's own calls. */
    sw_os_fill_standard_descriptors();
    sigset_t callers;
    block_signals(&callers);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    int error = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (error)
        return sw_fail_errno(
            SW_ERROR_SYSTEM, error,
            "cannot start the thread %s: %s; raise the limit on processes (ulimit -u)", name,
            sw_errno_text(error).text);
    pthread_setname_np(*thread, name);
    return SW_OK;
}

void sw_os_thread_join(pthread_t thread) {
    pthread_join(thread, NULL);
}

void sw_os_yield(void) {
    sched_yield();
}

void sw_os_back_off(void) {
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

uint64_t sw_os_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

uint64_t sw_os_entropy(void) {
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) == sizeof bits)
        return bits;
    return sw_os_nanoseconds() * UINT64_C(0x9e3779b97f4a7c15);
}

static unsigned generation;

static void count_fork(void) {
    generation++;
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, count_fork);
}

unsigned sw_os_process_generation(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return generation;
}
