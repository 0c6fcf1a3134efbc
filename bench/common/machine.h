// What the system says about itself and about this process.
#ifndef BENCH_COMMON_MACHINE_H
#define BENCH_COMMON_MACHINE_H

#include <cstddef>

#include "common/options.h"
#include "common/report.h"

namespace bench {

constexpr double mebibyte = 1 << 20;

void describe_machine(const Options &options, Report &report);

// Throws unless this much memory is available, rather than leave it to the kernel's killer.
void require_memory(size_t bytes);

size_t peak_resident_bytes();

// What a process used, in all of its threads.
struct Usage {
    double cpu_seconds = 0;
    double bytes_read = 0; // From the disk itself, not from the page cache.
    double bytes_written = 0;
};

Usage usage_since(const Usage &start);

} // namespace bench

#endif
