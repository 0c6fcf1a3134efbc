/* When a wrapped call to the system should fail. Any thread may ask. */
#ifndef TESTS_TABLE_FAULT_H
#define TESTS_TABLE_FAULT_H

#include <stdatomic.h>
#include <stdbool.h>

enum {
    FOREVER = 1000000
};

/* Declares the two names that the linker's --wrap gives a function. */
#define WRAPPED(name)               \
    __typeof__(name) __real_##name; \
    __typeof__(name) __wrap_##name

/* Lets `delay` calls pass, then fails `length` of them. */
typedef struct fault {
    atomic_int delay;
    atomic_int length;
    atomic_int error;
} fault;

static inline void arm(fault *f, int delay, int length) {
    f->delay = delay;
    f->length = length;
}

static inline void heal(fault *f) {
    f->length = 0;
}

static inline bool strikes(fault *f) {
    return f->length > 0 && f->delay-- <= 0 && f->length-- > 0;
}

#endif
