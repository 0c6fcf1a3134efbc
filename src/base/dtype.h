/* What the library knows of element types, beyond the public calls. */
#ifndef SW_BASE_DTYPE_H
#define SW_BASE_DTYPE_H

#include <stdbool.h>
#include <stdint.h>

#include <stepwell/dtype.h>

/* The reverse of sw_dtype_name. */
bool sw_dtype_named(const char *name, sw_dtype *dtype);

/* The bytes of an array, the last one perhaps partly used. False if it has 2^60 bits or more, with
 * its empty axes counted as 1. */
bool sw_dtype_array_bytes(sw_dtype dtype, size_t rank, const uint64_t *shape, uint64_t *bytes);

/* The same for a caller's arguments, which it refuses if they are no array's. */
sw_status sw_dtype_check_array(sw_dtype dtype, size_t rank, const uint64_t *shape, uint64_t *bytes);

#endif
