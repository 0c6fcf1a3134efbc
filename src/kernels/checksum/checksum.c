#include "kernels/checksum/xxh3.h"

const sw_checksummer *sw_checksummer_best(void) {
    static const sw_checksummer portable = CHECKSUMMER;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return &sw_checksummer_avx512;
    if (__builtin_cpu_supports("avx2"))
        return &sw_checksummer_avx2;
#endif
    return &portable;
}
