/* The floating-point mode. A caller may flush subnormals or round another way, and results must
 * not depend on that, nor on which thread computed them. */
#ifndef SW_BASE_FLOAT_MODE_H
#define SW_BASE_FLOAT_MODE_H

#include <stdint.h>

typedef uint64_t sw_float_mode;

/* Puts the calling thread in the IEEE default mode, and returns the mode that it was in. */
sw_float_mode sw_float_mode_reset(void);
void sw_float_mode_restore(sw_float_mode mode);

#endif
