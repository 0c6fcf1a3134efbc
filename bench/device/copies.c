/* Copies through the device interface from memory that it pinned, beside bare calls of the driver
 * on memory that the driver allocated. */
#include <stdio.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/os_library.h"
#include "base/os_memory.h"
#include "base/os_thread.h"
#include "bench.h"
#include "device/cuda/driver.h"

enum {
    TURNS = 7
};

typedef struct copier {
    const bench *on;
    sw_cuda_driver driver;
    char *memory;
    char *pinned;
    char *drivers_own;
} copier;

static void must_cuda(const copier *with, sw_cuda_result result) {
    must(sw_cuda_check(&with->driver, result, "serve the benchmark"));
}

/* For the calls that the library has no use for. */
static sw_os_function find_in_driver(const copier *with, const char *name) {
    sw_os_library *library;
    must(sw_os_library_load(with->driver.path, &library));
    sw_os_function function = sw_os_library_find(library, name);
    require(function != NULL, "the driver lacks a function");
    return function;
}

static double time_ours(const copier *with, sw_device_direction direction, size_t piece) {
    const bench *on = with->on;
    char *to = direction == SW_HOST_TO_DEVICE ? with->memory : with->pinned;
    char *from = direction == SW_HOST_TO_DEVICE ? with->pinned : with->memory;
    uint64_t start = sw_os_nanoseconds();
    for (size_t at = 0; at < on->copy_bytes; at += piece)
        must(on->device->ops->copy(on->device, on->stream, direction, to + at, from + at, piece));
    return finish(on, start);
}

static double time_bare(const copier *with, sw_device_direction direction, size_t piece) {
    sw_cuda_stream stream = (sw_cuda_stream)with->on->stream;
    uint64_t start = sw_os_nanoseconds();
    for (size_t at = 0; at < with->on->copy_bytes; at += piece) {
        sw_cuda_address memory = (uintptr_t)with->memory + at;
        char *host = with->drivers_own + at;
        must_cuda(with, direction == SW_HOST_TO_DEVICE
                            ? with->driver.copy_to_device(memory, host, piece, stream)
                            : with->driver.copy_to_host(host, memory, piece, stream));
    }
    return finish(with->on, start);
}

static void compare(const copier *with, sw_device_direction direction, size_t piece) {
    double ours[TURNS];
    double bare[TURNS];
    for (size_t turn = 0; turn < TURNS; turn++) {
        bare[turn] = time_bare(with, direction, piece);
        ours[turn] = time_ours(with, direction, piece);
    }
    double gigabytes = (double)with->on->copy_bytes * 1e-9;
    printf("| %s | %s | %.1f | %.1f | %.2f |\n",
           direction == SW_HOST_TO_DEVICE ? "to the device" : "to the host",
           sw_size_text(piece).text, gigabytes / median(ours, TURNS),
           gigabytes / median(bare, TURNS), median(bare, TURNS) / median(ours, TURNS));
}

static void compare_with_bare_calls(copier *with) {
    typedef sw_cuda_result allocate_call(void **, size_t, unsigned);
    typedef sw_cuda_result free_call(void *);
    sw_cuda_context context;
    void *drivers_own;
    size_t bytes = with->on->copy_bytes;
    must_cuda(with, with->driver.context_retain(&context, 0));
    must_cuda(with, with->driver.context_push(context));
    must_cuda(with,
              ((allocate_call *)find_in_driver(with, "cuMemHostAlloc"))(&drivers_own, bytes, 0));
    with->drivers_own = drivers_own;
    printf("| Pinned copy | Piece | GB/s | Bare GB/s | Ratio |\n|---|---|---|---|---|\n");
    for (sw_device_direction way = SW_HOST_TO_DEVICE; way <= SW_DEVICE_TO_HOST; way++) {
        compare(with, way, bytes / 1024);
        compare(with, way, bytes / 16);
    }
    must_cuda(with, ((free_call *)find_in_driver(with, "cuMemFreeHost"))(drivers_own));
    must_cuda(with, with->driver.context_pop(&context));
    must_cuda(with, with->driver.context_release(0));
}

static double measure_within_device(const bench *on, const void *from) {
    void *to = device_allocate(on, on->copy_bytes);
    double seconds[TURNS];
    for (size_t turn = 0; turn < TURNS; turn++) {
        uint64_t start = sw_os_nanoseconds();
        must(on->device->ops->copy(on->device, on->stream, SW_DEVICE_TO_DEVICE, to, from,
                                   on->copy_bytes));
        seconds[turn] = finish(on, start);
    }
    device_free(on, to);
    double bandwidth = 2 * (double)on->copy_bytes / median(seconds, TURNS);
    printf("\nA copy within the device reads and writes %.0f GB/s.\n\n", bandwidth * 1e-9);
    return bandwidth;
}

double measure_copies(const bench *on) {
    size_t pages = sw_round_up(on->copy_bytes, sw_os_page_bytes());
    void *pinned;
    must(on->device->ops->allocate_pinned(on->device, pages, &pinned));
    copier with = {.on = on, .pinned = pinned};
    must(sw_cuda_driver_load(&with.driver));
    uint64_t *words = (uint64_t *)with.pinned;
    for (size_t i = 0; i < on->copy_bytes / sizeof *words; i++)
        words[i] = i * UINT64_C(0x9E3779B97F4A7C15);
    with.memory = upload(on, with.pinned, on->copy_bytes);

    compare_with_bare_calls(&with);
    require_equal(on, with.memory, with.pinned, on->copy_bytes);
    double bandwidth = measure_within_device(on, with.memory);

    device_free(on, with.memory);
    must(on->device->ops->free_pinned(on->device, pinned, pages));
    return bandwidth;
}
