/* Measures a CUDA device, and checks each result against the CPU's. */
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os_memory.h"
#include "base/os_thread.h"

void require(bool condition, const char *complaint) {
    if (condition)
        return;
    fprintf(stderr, "device_bench: %s\n", complaint);
    exit(EXIT_FAILURE);
}

void must(sw_status status) {
    require(status == SW_OK, sw_last_error());
}

void *host_allocate(size_t bytes) {
    size_t pages = sw_round_up(bytes, sw_os_page_bytes());
    void *memory;
    must(sw_os_reserve(pages, &memory));
    must(sw_os_commit(memory, 0, pages));
    return memory;
}

void host_free(void *memory, size_t bytes) {
    sw_os_unreserve(memory, sw_round_up(bytes, sw_os_page_bytes()));
}

void *device_allocate(const bench *on, size_t bytes) {
    void *memory;
    must(on->device->ops->allocate(on->device, bytes, &memory));
    return memory;
}

void device_free(const bench *on, const void *memory) {
    must(on->device->ops->free(on->device, (void *)memory));
}

void *upload(const bench *on, const void *host, size_t bytes) {
    void *memory = device_allocate(on, bytes);
    must(on->device->ops->copy(on->device, on->stream, SW_HOST_TO_DEVICE, memory, host, bytes));
    must(on->device->ops->stream_wait(on->device, on->stream));
    return memory;
}

void require_equal(const bench *on, const void *memory, const void *host, size_t bytes) {
    size_t piece_bytes = sw_min(bytes, 16 * SW_MIB);
    void *piece = host_allocate(piece_bytes);
    for (size_t at = 0; at < bytes; at += piece_bytes) {
        size_t length = sw_min(piece_bytes, bytes - at);
        must(on->device->ops->copy(on->device, on->stream, SW_DEVICE_TO_HOST, piece,
                                   (const char *)memory + at, length));
        must(on->device->ops->stream_wait(on->device, on->stream));
        require(memcmp(piece, (const char *)host + at, length) == 0,
                "the device's result differs from the CPU's");
    }
    host_free(piece, piece_bytes);
}

double finish(const bench *on, uint64_t start) {
    must(on->device->ops->stream_wait(on->device, on->stream));
    return (double)(sw_os_nanoseconds() - start) * 1e-9;
}

static int compare_doubles(const void *a, const void *b) {
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left > right) - (left < right);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

int main(int argc, char **argv) {
    bench on = {.rows = 5000000, .ids = 1000000, .copy_bytes = SW_GIB};
    if (argc > 1) {
        require(argc == 2 && strcmp(argv[1], "--tiny") == 0, "usage: device_bench [--tiny]");
        on = (bench){.rows = 500, .ids = 300, .copy_bytes = SW_MIB};
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    char detail[512];
    must(sw_device_probe("cuda", detail, sizeof detail));
    uint64_t start = sw_os_nanoseconds();
    must(sw_device_open("cuda", &on.device));
    must(on.device->ops->stream_create(on.device, &on.stream));
    printf("%s\nOpened in %.2f s.\n\n", detail, finish(&on, start));
    measure_rows(&on, measure_copies(&on));
    measure_step(&on);
    must(on.device->ops->stream_destroy(on.device, on.stream));
    sw_device_close(on.device);
    return EXIT_SUCCESS;
}
