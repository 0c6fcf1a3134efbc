// The workloads of this program. Each source file registers its own:
//
//     const Registration registration("lookup", run_lookup);
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include <map>
#include <string>

#include "common/options.h"
#include "common/report.h"

namespace bench {

struct Registration {
    // Adds figures to the report, and throws if a contender gives a wrong result.
    using Run = void (*)(const Options &options, Report &report);

    Registration(const char *name, Run run) noexcept {
        all().emplace(name, run);
    }

    static std::map<std::string, Run> &all() {
        static std::map<std::string, Run> by_name;
        return by_name;
    }
};

} // namespace bench

#endif
