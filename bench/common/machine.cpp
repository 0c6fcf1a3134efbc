#include "common/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <fstream>
#include <stdexcept>

#include <absl/base/config.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <rocksdb/version.h>

#include "common/clicks.h"
#include "common/stepwell_table.h"

namespace bench {
namespace {

constexpr double gibibyte = 1024 * mebibyte;

// What follows the colon, if any, on the first line that starts with `name`.
std::string read_field(const char *path, const char *name) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        if (absl::StartsWith(line, name)) {
            return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
        }
    }
    return "unknown";
}

size_t read_kibibytes(const char *path, const char *name) {
    return std::stoul(read_field(path, name)) * 1024;
}

int usable_cpus() {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    sched_getaffinity(0, sizeof cpus, &cpus);
    return CPU_COUNT(&cpus);
}

std::string describe_system() {
    utsname system{};
    uname(&system);
    return absl::StrFormat("%s %s on %s; huge pages: %s", system.sysname, system.release,
                           system.machine,
                           read_field("/sys/kernel/mm/transparent_hugepage/enabled", ""));
}

std::string describe_stepwell(const Options &options) {
    const sw_context_stats stats =
        StepwellTable({{"offload_path", options.folder}}, table_options(1)).context_stats();
    return absl::StrFormat("%s; %s kernels; %s engine; %s I/O", sw_version(), stats.isa,
                           stats.io_engine, stats.direct_io ? "direct" : "buffered");
}

} // namespace

void describe_machine(const Options &options, Report &report) {
    const auto memory = static_cast<double>(read_kibibytes("/proc/meminfo", "MemTotal"));
    report.add_fact("Machine", absl::StrFormat("%s; %d CPUs; %.1f GiB",
                                               read_field("/proc/cpuinfo", "model name"),
                                               usable_cpus(), memory / gibibyte));
    report.add_fact("System", describe_system());
    report.add_fact("Build", BENCH_BUILD);
    report.add_fact("Stepwell", describe_stepwell(options));
    report.add_fact("abseil", absl::StrCat(ABSL_LTS_RELEASE_VERSION,
                                           "; -march=native -ffp-contract=off -fno-math-errno"));
    report.add_fact("RocksDB", rocksdb::GetRocksVersionAsString());
    if (click_counts().repeated.empty()) {
        report.add_fact("Click logs", "not measured: they are not in $STEPWELL_TEST_DATA/clicks");
    }
}

void require_memory(size_t bytes) {
    const size_t available = read_kibibytes("/proc/meminfo", "MemAvailable");
    if (bytes > available) {
        throw std::runtime_error(absl::StrFormat(
            "the tables need %.1f GiB, but %.1f GiB is available; use --dim 16, --only or --scale",
            static_cast<double>(bytes) / gibibyte, static_cast<double>(available) / gibibyte));
    }
}

size_t peak_resident_bytes() {
    // Unlike getrusage's figure, this one starts afresh in a forked child.
    return read_kibibytes("/proc/self/status", "VmHWM");
}

Usage usage_since(const Usage &start) {
    constexpr double block_bytes = 512;
    rusage now{};
    getrusage(RUSAGE_SELF, &now);
    const double cpu_seconds =
        static_cast<double>(now.ru_utime.tv_sec + now.ru_stime.tv_sec) +
        static_cast<double>(now.ru_utime.tv_usec + now.ru_stime.tv_usec) / 1e6;
    return {cpu_seconds - start.cpu_seconds,
            static_cast<double>(now.ru_inblock) * block_bytes - start.bytes_read,
            static_cast<double>(now.ru_oublock) * block_bytes - start.bytes_written};
}

} // namespace bench
