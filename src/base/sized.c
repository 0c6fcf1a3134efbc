#include "base/sized.h"

#include <string.h>

#include "base/error.h"
#include "base/numbers.h"

/* A larger size field was never set. The largest public structs hold a path, and take a fifth of
 * this; so those of later releases pass too. */
enum {
    LARGEST_STRUCT = 16384
};

static size_t size_field(const void *theirs) {
    return theirs ? *(const size_t *)theirs : 0;
}

static sw_status check(const void *theirs, size_t size, const char *name) {
    if (!theirs)
        return sw_fail(SW_ERROR_ARGUMENT, "the %s is NULL; pass a pointer to one", name);
    if (size <= sizeof(size_t) || size > LARGEST_STRUCT || size % sizeof(size_t) != 0)
        return sw_fail(SW_ERROR_ARGUMENT, "the size of the %s is %zu; set it to sizeof(%s)", name,
                       size, name);
    return SW_OK;
}

sw_status sw_sized_read(void *ours, size_t our_size, const void *theirs, const char *name) {
    size_t size = size_field(theirs);
    SW_TRY(check(theirs, size, name));
    if (size > our_size)
        return sw_fail(SW_ERROR_ARGUMENT,
                       "the %s has %zu bytes, but Stepwell %s knows only %zu; use the release that "
                       "the program was built with, or a later one",
                       name, size, sw_version(), our_size);
    memcpy(ours, theirs, size);
    memcpy(ours, &our_size, sizeof our_size);
    return SW_OK;
}

sw_status sw_sized_write(void *theirs, const void *ours, size_t our_size, const char *name) {
    return sw_sized_init(theirs, size_field(theirs), ours, our_size, name);
}

sw_status sw_sized_init(void *theirs, size_t their_size, const void *ours, size_t our_size,
                        const char *name) {
    SW_TRY(check(theirs, their_size, name));
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, sw_min(their_size, our_size));
    memcpy(theirs, &their_size, sizeof their_size);
    return SW_OK;
}
