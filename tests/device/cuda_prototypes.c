/* Compiles only if the library's own declarations agree with the CUDA toolkit's. */
#include <cuda.h>

#include "device/cuda/driver.h"

/* An old symbol is a macro for its longer-named successor, whose prototype it would borrow. */
#define SPELLING(name) #name
#define CHECK_FUNCTION(name, symbol, ...)                                                         \
    _Static_assert(sizeof #symbol == sizeof SPELLING(symbol), #symbol " has a successor");        \
    _Static_assert(__builtin_types_compatible_p(__typeof__(symbol), sw_cuda_result(__VA_ARGS__)), \
                   #symbol);
SW_CUDA_FUNCTIONS(CHECK_FUNCTION)

#define CHECK_CONSTANT(name, toolkit_name, value) \
    _Static_assert((int)(name) == (int)(toolkit_name), #toolkit_name);
SW_CUDA_CONSTANTS(CHECK_CONSTANT)
