/* What the parts of the device benchmark share. Any failure ends the program. */
#ifndef BENCH_DEVICE_BENCH_H
#define BENCH_DEVICE_BENCH_H

#include "device/device.h"

typedef struct bench {
    sw_device *device;
    sw_device_stream *stream;
    uint32_t rows; /* Resident on the device. */
    uint32_t ids;  /* In a batch. */
    size_t copy_bytes;
} bench;

void must(sw_status status);
void require(bool condition, const char *complaint);

/* Zeroed, on huge pages, as the host pool's memory is. */
void *host_allocate(size_t bytes);
void host_free(void *memory, size_t bytes);
void *device_allocate(const bench *on, size_t bytes);
void device_free(const bench *on, const void *memory);
void *upload(const bench *on, const void *host, size_t bytes);
/* Ends the program unless the device's bytes are the host's. */
void require_equal(const bench *on, const void *memory, const void *host, size_t bytes);

/* Waits for the stream, and returns the seconds since `start`, a reading of sw_os_nanoseconds. */
double finish(const bench *on, uint64_t start);
/* Sorts the values. */
double median(double *values, size_t count);

/* Prints the speed of copies. Returns that within the device, in bytes read and written a second.
 */
double measure_copies(const bench *on);
void measure_rows(const bench *on, double bandwidth);
/* The table has ten times the bench's rows, or as many as the machine's memory holds. */
void measure_step(const bench *on);

#endif
