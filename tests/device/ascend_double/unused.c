/* The symbols that Stepwell loads and must never call, aclFinalize among them. Without GROUP, those
 * of libascendcl.so. */
#include <stdlib.h>

#include "device/ascend/symbols.h"
#include "double.h"

#define DEFINE(symbol)          \
    EXPORTED void symbol(void); \
    void symbol(void) {         \
        abort();                \
    }

#ifdef GROUP
GROUP(SW_ACL_SKIP, DEFINE)
#else
SW_ACL_BASE_GROUP(SW_ACL_SKIP, DEFINE)
SW_ACL_MODEL_GROUP(SW_ACL_SKIP, DEFINE)
SW_ACL_OP_GROUP(SW_ACL_SKIP, DEFINE)
SW_ACL_ALLOCATOR_GROUP(SW_ACL_SKIP, DEFINE)
SW_ACL_RUNTIME_GROUP(SW_ACL_SKIP, DEFINE)
SW_ACL_ACL_GROUP(SW_ACL_SKIP, DEFINE)
#endif
