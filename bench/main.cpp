#include <cstdio>
#include <exception>

#include "common/machine.h"
#include "workloads.h"

namespace bench {
namespace {

void run(const Options &options) {
    Report report(options.scale == 1);
    describe_machine(options, report);
    if (options.runs("lookup")) {
        run_lookup(options, report);
    }
    if (options.runs("adagrad")) {
        run_adagrad(options, report);
    }
    if (options.runs("insert")) {
        run_insert(options, report);
    }
    if (options.runs("disk")) {
        run_disk(options, report);
    }
    if (options.runs("checkpoint")) {
        run_checkpoint(options, report);
    }
    if (report.empty()) {
        throw UsageError("no contender named by --only takes part in these workloads");
    }
    progress("done");
    std::fputs(report.markdown().c_str(), stdout);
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
        } else {
            bench::run(options);
        }
        return 0;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "stepwell-bench: %s\n", error.what());
        return dynamic_cast<const bench::UsageError *>(&error) != nullptr ? 2 : 1;
    }
}
