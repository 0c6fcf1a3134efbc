/* Chooses the kernels for the CPU that the program runs on. */
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "kernels/isa/isa.h"
#include "kernels/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>

/* Not every compiler's __builtin_cpu_supports knows it. */
static bool has_f16c(void) {
    unsigned unused;
    unsigned features;
    return __get_cpuid(1, &unused, &unused, &features, &unused) && (features & bit_F16C);
}
#endif

/* Each of these gives NULL unless the set runs here. __builtin_cpu_supports also checks that the
 * operating system saves the set's registers. */

static const sw_kernels *find_scalar(void) {
    return &sw_kernels_scalar;
}

static const sw_kernels *find_avx2(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && has_f16c())
        return &sw_kernels_avx2;
#endif
    return NULL;
}

static const sw_kernels *find_avx512(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return &sw_kernels_avx512;
#endif
    return NULL;
}

static const sw_kernels *find_neon(void) {
#ifdef __aarch64__
    return &sw_kernels_neon;
#else
    return NULL;
#endif
}

/* Of those that one CPU runs, the later is the better. */
static const struct instruction_set {
    const char *name;
    const char *needs;
    const sw_kernels *(*find)(void);
} sets[] = {
    {"scalar", "any CPU", find_scalar},
    {"avx2", "an x86-64 CPU with AVX2 and F16C enabled", find_avx2},
    {"avx512", "an x86-64 CPU with AVX-512 F, BW, DQ and VL enabled", find_avx512},
    {"neon", "an arm64 CPU", find_neon},
};

static const sw_kernels *find_best(void) {
    const sw_kernels *best = NULL;
    for (size_t i = SW_COUNT_OF(sets); !best; i--)
        best = sets[i - 1].find();
    return best;
}

sw_status sw_kernels_select(const char *name, const sw_kernels **kernels) {
    if (!name) {
        *kernels = find_best();
        return SW_OK;
    }
    for (size_t i = 0; i < SW_COUNT_OF(sets); i++) {
        if (strcmp(name, sets[i].name) != 0)
            continue;
        const sw_kernels *found = sets[i].find();
        if (!found)
            return sw_fail(SW_ERROR_UNAVAILABLE, "the %s kernels need %s; use %s on this machine",
                           name, sets[i].needs, find_best()->name);
        *kernels = found;
        return SW_OK;
    }
    return sw_fail(SW_ERROR_ARGUMENT,
                   "there is no instruction set \"%s\"; use scalar, avx2, avx512 or neon", name);
}

const char *sw_kernels_name(size_t index) {
    return index < SW_COUNT_OF(sets) ? sets[index].name : NULL;
}
