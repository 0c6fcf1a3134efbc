// Each workload adds its figures to the report, and throws if a contender gives a wrong result.
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include "common/options.h"
#include "common/report.h"

namespace bench {

void run_lookup(const Options &options, Report &report);
void run_adagrad(const Options &options, Report &report);
void run_insert(const Options &options, Report &report);
void run_disk(const Options &options, Report &report);
void run_checkpoint(const Options &options, Report &report);

} // namespace bench

#endif
