#include "common/allocate.h"

#include <stdlib.h>

#include "common/message.h"
#include "common/problem.h"
#include "common/text.h"

static void *granted(void *memory, size_t bytes) {
    if (memory)
        return memory;
    problem why;
    problem_record(&why, EXIT_FAILURE, NULL, 0,
                   "the system refused %s of memory; lower --batch, --dim or --offload-cpu-size",
                   size_text(bytes).text);
    print_problem(&why);
    _Exit(why.exit_status);
}

void *allocate(size_t count, size_t element_bytes) {
    return granted(calloc(count > 0 ? count : 1, element_bytes), count * element_bytes);
}

void *reallocate(void *array, size_t count, size_t element_bytes) {
    return granted(reallocarray(array, count > 0 ? count : 1, element_bytes),
                   count * element_bytes);
}
