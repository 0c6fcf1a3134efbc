/* A grid's threads, run one at a time. A thread that meets a barrier keeps its stack while the
 * others catch up. Blocks take their threads in rising and falling order by turns, so that a
 * missing barrier gives a wrong result whichever way its data flows. */
#include <ucontext.h>

#include "device/cuda/arguments.h"
#include "device/cuda/kernels/thread.h"
#include "double.h"

enum {
    STACK_BYTES = 32 << 10
};

typedef struct fiber {
    ucontext_t context;
    unsigned thread;
    _Alignas(16) char stack[STACK_BYTES];
} fiber;

static struct {
    grid_shape shape;
    void (*kernel)(const void *arguments);
    const void *arguments;
    unsigned block;
    unsigned threads_started;
    unsigned threads_ended;
    fiber *running;
    ucontext_t scheduler;
} grid;

static fiber fibers[SW_CUDA_BLOCK_THREADS];

uint32_t lane_index(void) {
    return grid.running->thread % grid.shape.lanes;
}

uint32_t lane_count(void) {
    return grid.shape.lanes;
}

uint32_t team_index(void) {
    return grid.running->thread / grid.shape.lanes;
}

uint32_t team_count(void) {
    return grid.shape.teams;
}

uint32_t block_index(void) {
    return grid.block;
}

uint32_t block_count(void) {
    return grid.shape.blocks;
}

uint32_t take_next(uint32_t *counter) {
    return (*counter)++;
}

void block_barrier(void) {
    swapcontext(&grid.running->context, &grid.scheduler);
}

/* One fiber serves for every thread that ends without meeting a barrier. */
static void run_new_threads(void) {
    while (grid.threads_started < SW_CUDA_BLOCK_THREADS) {
        unsigned turn = grid.threads_started++;
        grid.running->thread = grid.block % 2 ? SW_CUDA_BLOCK_THREADS - 1 - turn : turn;
        grid.kernel(grid.arguments);
        grid.threads_ended++;
    }
}

static void resume(fiber *next) {
    grid.running = next;
    swapcontext(&grid.scheduler, &next->context);
}

static void start(fiber *fresh) {
    getcontext(&fresh->context);
    fresh->context.uc_stack = (stack_t){.ss_sp = fresh->stack, .ss_size = sizeof fresh->stack};
    fresh->context.uc_link = &grid.scheduler;
    makecontext(&fresh->context, run_new_threads, 0);
    resume(fresh);
}

static void run_block(void) {
    grid.threads_started = grid.threads_ended = 0;
    for (fiber *fresh = fibers; grid.threads_started < SW_CUDA_BLOCK_THREADS; fresh++)
        start(fresh);
    while (grid.threads_ended < SW_CUDA_BLOCK_THREADS) {
        if (grid.threads_ended)
            die("some threads of a block met a barrier that others did not");
        for (unsigned i = 0; i < SW_CUDA_BLOCK_THREADS; i++)
            resume(&fibers[i]);
    }
}

void run_grid(grid_shape shape, void (*kernel)(const void *arguments), const void *arguments) {
    grid.shape = shape;
    grid.kernel = kernel;
    grid.arguments = arguments;
    for (grid.block = 0; grid.block < shape.blocks; grid.block++)
        run_block();
}
