#include <cstdio>
#include <exception>

#include "common/machine.h"
#include "workloads.h"

namespace bench {
namespace {

void list_workloads() {
    for (const auto &[name, run] : Registration::all()) {
        std::puts(name.c_str());
    }
}

void run_workloads(const Options &options, Report &report) {
    for (const std::string &name : options.workloads) {
        if (Registration::all().count(name) == 0) {
            throw UsageError("--workload does not know '" + name + "'; see --list");
        }
    }
    for (const auto &[name, run] : Registration::all()) {
        if (options.runs(name)) {
            run(options, report);
        }
    }
    if (report.empty()) {
        throw UsageError("no contender named by --only takes part in these workloads");
    }
}

void run(const Options &options) {
    Report report(options.scale == 1);
    if (options.describe) {
        describe_machine(options, report);
    } else {
        run_workloads(options, report);
    }
    if (!options.json_path.empty()) {
        report.write_json(options.json_path);
    }
}

} // namespace
} // namespace bench

int main(int argc, char **argv) {
    try {
        const bench::Options options = bench::parse_options(argc, argv);
        if (options.help) {
            std::fputs(bench::usage(), stdout);
        } else if (options.list) {
            bench::list_workloads();
        } else {
            bench::run(options);
        }
        return 0;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "stepwell-bench: %s\n", error.what());
        return dynamic_cast<const bench::UsageError *>(&error) != nullptr ? 2 : 1;
    }
}
