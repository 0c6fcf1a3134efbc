/* Compiles only if the runtime's symbols, prototypes and constants are those of CANN's headers. */
#include "device/ascend/symbols.h"

#ifdef HAS_CANN_HEADERS
#include <stdbool.h>

#include <acl/acl.h>
#include <acl/acl_op_compiler.h>
#include <acl/acl_prof.h>
#include <acl/acl_rt_allocator.h>

/* That header names this type as only C++ may. */
typedef enum acltdtTensorType acltdtTensorType;
#include <acl/acl_tdt.h>

#define CHECK_USED(symbol, need, result, ...) \
    _Static_assert(__builtin_types_compatible_p(__typeof__(symbol), result(__VA_ARGS__)), #symbol);
#define CHECK_OTHER(symbol) _Static_assert(sizeof &(symbol), #symbol);
#define CHECK_GROUP(name, library, before, symbols) symbols(CHECK_USED, CHECK_OTHER)
SW_ACL_GROUPS(CHECK_GROUP)

/* CANN's error codes are variables, which only the optimizer can compare. */
__attribute__((error("a constant is not CANN's"))) void constant_differs(void);
void check_constants(void);

#define CHECK_CONSTANT(name, vendor_name, value) \
    if ((vendor_name) != (value))                \
        constant_differs();

void check_constants(void) {
    SW_ACL_CONSTANTS(CHECK_CONSTANT)
}
#endif
