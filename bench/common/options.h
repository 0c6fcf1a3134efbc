// The command line.
#ifndef BENCH_COMMON_OPTIONS_H
#define BENCH_COMMON_OPTIONS_H

#include <cstddef>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/data.h"

namespace bench {

struct Options {
    std::set<std::string> workloads; // Empty for all.
    std::set<std::string> only;      // Contenders; empty for all.
    std::vector<size_t> dims{16, 64};
    std::vector<Distribution> distributions{Distribution::uniform, Distribution::zipf};
    // Those and, in a full run, the ones without targets. --keys sets both lists.
    std::vector<Distribution> all_distributions;
    bool headline = false; // Only what the headline table needs.
    bool peers = true;
    size_t repeats = 5;
    double scale = 1;
    std::string folder;
    std::vector<size_t> rocksdb_threads{2, 16, 64};
    std::string rocksdb_options;
    std::string json_path;
    bool list = false;
    bool describe = false;
    bool help = false;

    [[nodiscard]] bool runs(const std::string &workload) const;
    [[nodiscard]] bool includes(const std::string &contender) const;
    // `full` times the scale, but at least `least`.
    [[nodiscard]] size_t scaled(size_t full, size_t least) const;
    // The same, and half of it for the headline, which has to be quick.
    [[nodiscard]] size_t shortened(size_t full, size_t least) const;
};

struct UsageError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

Options parse_options(int argc, char **argv);
const char *usage();

} // namespace bench

#endif
