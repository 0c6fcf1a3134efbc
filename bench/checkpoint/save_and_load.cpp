// Saves, increments, loads and conversions of a table ten times the memory that its rows are given.
#include <algorithm>

#include <absl/strings/str_format.h>

#include "checkpoint/steps.h"
#include "disk/fio.h"
#include "workloads.h"

namespace bench {
namespace {

constexpr const char *costs_title = "Checkpoints: what each step takes";
constexpr const char *ratios_title = "Checkpoints: MiB/s read and written, over fio's";
constexpr const char *shares_title = "Checkpoints: an increment after 1% of the rows changed";
constexpr const char *memory_title = "Checkpoints: peak resident MiB";
constexpr const char *rate_column = "MiB/s read and written";

using Figure = double (*)(const Cost &);

double seconds(const Cost &cost) {
    return cost.seconds;
}

double written(const Cost &cost) {
    return cost.bytes_written / mebibyte;
}

double moved(const Cost &cost) {
    return (cost.bytes_read + cost.bytes_written) / mebibyte;
}

double rate(const Cost &cost) {
    return moved(cost) / cost.seconds;
}

// One kind of step, with its cost in each repeat.
struct Series {
    std::string label;
    std::vector<Cost> costs{};

    [[nodiscard]] Samples of(Figure figure) const {
        Samples samples(costs.size());
        std::transform(costs.begin(), costs.end(), samples.begin(), figure);
        return samples;
    }
};

class Workload {
  public:
    Workload(const Options &options, Report &report)
        : options_(options), report_(report),
          folder_(options.folder), setup_{disk_rows(options), folder_.path()},
          checkpoint_(folder_.path() / "checkpoint"), fio_seconds_(std::max(0.1, options.scale)) {
        report_.add_fact("Checkpoints",
                         absl::StrFormat("%d rows of %d bytes; budget %.1f MiB", setup_.rows,
                                         disk_row_bytes, budget_mebibytes()));
    }

    void run() {
        prepare_fio();
        progress("Checkpoints: filling the table");
        Source source(setup_, checkpoint_);
        for (size_t repeat = 1; repeat <= options_.repeats; repeat++) {
            progress(absl::StrFormat("Checkpoints: repeat %d of %d", repeat, options_.repeats));
            take_turns(source);
        }
        progress("Checkpoints: converting");
        convert_through_every_format(source.digest());
        report_costs();
        report_ratios();
        report_shares();
        report_memory();
    }

  private:
    [[nodiscard]] double budget_mebibytes() const {
        return static_cast<double>(setup_.budget_bytes()) / mebibyte;
    }

    void prepare_fio() {
        if (options_.includes("fio")) {
            progress("Checkpoints: finding fio's fastest settings");
            fio_.emplace(setup_.folder, setup_.rows * disk_row_bytes);
            fio_job_ = fio_->fastest_jobs(FioPattern::mixed_sequential, fio_seconds_).front();
            report_.add_fact("fio", fio_->version());
        }
    }

    void take_turns(Source &source) {
        std::filesystem::remove_all(checkpoint_);
        save_.costs.push_back(source.save(SaveKind::full));
        if (fio_) {
            fio_rates_.push_back(fio_->requests_per_second(fio_job_, fio_seconds_) *
                                 static_cast<double>(fio_job_.block_bytes) / mebibyte);
        }
        load_.costs.push_back(load(setup_, checkpoint_, source.digest()));
        increment_.costs.push_back(source.save(SaveKind::increment));
        increment_from_disk_.costs.push_back(source.save(SaveKind::increment_from_disk));
        load_chain_.costs.push_back(load(setup_, checkpoint_, source.digest()));
        replace_.costs.push_back(source.save(SaveKind::full));
    }

    // Each conversion reads what the one before wrote, so the last digest checks them all.
    void convert_through_every_format(uint64_t digest) {
        const std::pair<const char *, const char *> conversions[] = {
            {"Convert a folder to .safetensors", "table.safetensors"},
            {"Convert .safetensors to .ckpt", "table.ckpt"},
            {"Convert .ckpt to a folder", "converted"},
        };
        std::filesystem::path from = checkpoint_;
        for (const auto &[label, name] : conversions) {
            const std::filesystem::path to = folder_.path() / name;
            conversions_.push_back({label, {convert(setup_, from, to)}});
            std::filesystem::remove_all(from);
            from = to;
        }
        load(setup_, from, digest);
    }

    [[nodiscard]] std::vector<Series> every_series() const {
        std::vector<Series> all{save_, replace_,   increment_, increment_from_disk_,
                                load_, load_chain_};
        all.insert(all.end(), conversions_.begin(), conversions_.end());
        return all;
    }

    void report_costs() {
        for (const Series &series : every_series()) {
            const auto add = [&](const char *column, Figure figure) {
                report_.add({costs_title, series.label, column}, series.of(figure));
            };
            add(rate_column, rate);
            add("ms", [](const Cost &cost) { return cost.seconds * 1e3; });
            add("CPU ms", [](const Cost &cost) { return cost.usage.cpu_seconds * 1e3; });
            add("MiB read", [](const Cost &cost) { return cost.bytes_read / mebibyte; });
            add("MiB written", written);
            // Less than the two before it where the page cache has served reads.
            add("both, by the kernel's count", [](const Cost &cost) {
                return (cost.usage.bytes_read + cost.usage.bytes_written) / mebibyte;
            });
        }
        report_.add({costs_title, fio_job_.label(), rate_column}, fio_rates_);
    }

    void report_ratios() {
        const auto add = [&](const Series &series, std::optional<double> target) {
            report_.add_ratio({ratios_title, series.label, "ratio"}, series.of(rate), fio_rates_,
                              target);
        };
        add(save_, 0.6);
        add(replace_, 0.6);
        add(load_, 0.6);
        add(load_chain_, std::nullopt);
    }

    void report_shares() {
        for (const Series *series : {&increment_, &increment_from_disk_}) {
            const auto add = [&](const char *row, Figure figure, double limit) {
                report_.add({shares_title, row, series->label},
                            {100 * median(series->of(figure)) / median(save_.of(figure))},
                            Target{Target::at_most, limit});
            };
            add("% of a full save's bytes written", written, 5);
            add("% of its bytes read and written", moved, 5);
            add("% of its time", seconds, 15);
            report_.add({shares_title, "% of the changed rows on disk", series->label},
                        series->of([](const Cost &cost) { return 100 * cost.changed_on_disk; }));
        }
    }

    // All saves are one process's, so the last one's peak covers them all.
    void report_memory() {
        std::vector<Series> processes{{"All saves", replace_.costs}, load_, load_chain_};
        processes.insert(processes.end(), conversions_.begin(), conversions_.end());
        for (const Series &series : processes) {
            const Samples peaks =
                series.of([](const Cost &cost) { return cost.peak_resident_bytes / mebibyte; });
            report_.add({memory_title, series.label, "highest of all repeats"},
                        {*std::max_element(peaks.begin(), peaks.end())},
                        Target{Target::at_most, budget_mebibytes() + 16});
        }
    }

    const Options &options_;
    Report &report_;
    ScratchFolder folder_;
    StoreSetup setup_;
    std::filesystem::path checkpoint_;
    double fio_seconds_;
    std::optional<Fio> fio_;
    FioJob fio_job_{};
    Samples fio_rates_;
    Series save_{"Full save"};
    Series replace_{"Full save that removes an older one"};
    Series increment_{"Increment, right after the updates"};
    Series increment_from_disk_{"Increment, after other lookups"};
    Series load_{"Load"};
    Series load_chain_{"Load with two increments"};
    std::vector<Series> conversions_;
};

void run_checkpoint(const Options &options, Report &report) {
    if (options.includes("stepwell")) {
        Workload(options, report).run();
    }
}

const Registration registration("checkpoint", run_checkpoint);

} // namespace
} // namespace bench
