// What a run found, as a line for each figure on standard error and as JSON.
#ifndef BENCH_COMMON_REPORT_H
#define BENCH_COMMON_REPORT_H

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace bench {

using Samples = std::vector<double>;

double median(Samples samples);

// Tells the person waiting what runs now, on standard error.
void progress(const std::string &message);

// Where a figure is printed. Tables, rows and columns appear in the order of their first use.
struct Place {
    std::string table;
    std::string row;
    std::string column;
};

struct Target {
    enum Kind {
        at_least,
        at_most
    };

    Kind kind;
    double bound;
};

class Report {
  public:
    // Targets are set for the full sizes, so a smaller run gives no verdicts.
    explicit Report(bool judged);

    void add_fact(const std::string &name, const std::string &value);

    // Each of these adds nothing when a contender did not run, and so has no samples.
    void add(const Place &place, const Samples &samples, std::optional<Target> target = {});
    void add_ratio(const Place &place, const Samples &over, const Samples &under,
                   std::optional<double> at_least);

    // For a figure that cannot be had here, as when a peer is not installed.
    void add_missing(const Place &place, const std::string &why);

    [[nodiscard]] bool empty() const;
    void write_json(const std::string &path) const;

  private:
    struct Figure {
        Place place;
        Samples samples;
        std::optional<Target> target;
        std::string why_missing;
    };

    bool judged_;
    std::vector<std::pair<std::string, std::string>> facts_;
    std::vector<Figure> figures_;
};

} // namespace bench

#endif
