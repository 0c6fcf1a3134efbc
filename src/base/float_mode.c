#include "base/float_mode.h"

#if defined(__x86_64__)

#include <xmmintrin.h>

sw_float_mode sw_float_mode_reset(void) {
    sw_float_mode mode = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK);
    return mode;
}

void sw_float_mode_restore(sw_float_mode mode) {
    _mm_setcsr((unsigned)mode);
}

#elif defined(__aarch64__)

sw_float_mode sw_float_mode_reset(void) {
    sw_float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    if (mode != 0)
        sw_float_mode_restore(0);
    return mode;
}

void sw_float_mode_restore(sw_float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else
#error "Stepwell runs on x86-64 and arm64"
#endif
