/* All the kernels, for an instruction set's file to compile with its own SW_LANES and flags. */
#ifndef SW_KERNELS_LOOPS_LOOPS_H
#define SW_KERNELS_LOOPS_LOOPS_H

#include "kernels/isa/isa.h"
#include "kernels/loops/adamw.h"
#include "kernels/loops/copy.h"
#include "kernels/loops/initialize.h"
#include "kernels/loops/search.h"
#include "kernels/loops/sum.h"
#include "kernels/loops/update.h"

#define KERNELS_NAMED(isa)                                                                   \
    {                                                                                        \
        .name = (isa), .gather = gather, .pool = pool, .divide = divide, .scatter = scatter, \
        .initialize = initialize, .update = update, .adamw = adamw, .hash = hash_keys,       \
        .search = search_buckets,                                                            \
    }

#endif
