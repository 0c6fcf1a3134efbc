#include "common/report.h"

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include <absl/strings/str_format.h>
#include <jansson.h>

#include "common/stopwatch.h"

namespace bench {
namespace {

std::string summary(const Samples &samples) {
    const double middle = median(samples);
    const int decimals = middle < 10 ? 2 : middle < 1000 ? 1 : 0;
    std::string text = absl::StrFormat("%.*f", decimals, middle);
    if (samples.size() > 1 && middle != 0) {
        const auto [least, most] = std::minmax_element(samples.begin(), samples.end());
        absl::StrAppendFormat(&text, " ±%.0f%%", 50 * (*most - *least) / middle);
    }
    return text;
}

std::string verdict(double value, const Target &target) {
    const bool least = target.kind == Target::at_least;
    const bool met = least ? value >= target.bound : value <= target.bound;
    return absl::StrFormat(" (at %s %.4g: %s)", least ? "least" : "most", target.bound,
                           met ? "met" : "missed");
}

void print(const Place &place, const std::string &text) {
    absl::FPrintF(stderr, "%s / %s / %s: %s\n", place.table, place.row, place.column, text);
}

} // namespace

double median(Samples samples) {
    std::sort(samples.begin(), samples.end());
    return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

void progress(const std::string &message) {
    static const Stopwatch run;
    std::fprintf(stderr, "[%4.0f s] %s\n", run.seconds(), message.c_str());
}

Report::Report(bool judged) : judged_(judged) {
}

void Report::add_fact(const std::string &name, const std::string &value) {
    const std::pair fact(name, value);
    if (std::find(facts_.begin(), facts_.end(), fact) == facts_.end()) {
        facts_.push_back(fact);
        absl::FPrintF(stderr, "%s: %s\n", name, value);
    }
}

void Report::add(const Place &place, const Samples &samples, std::optional<Target> target) {
    if (samples.empty()) {
        return;
    }
    figures_.push_back({place, samples, target, ""});
    print(place, summary(samples) + (target && judged_ ? verdict(median(samples), *target) : ""));
}

void Report::add_ratio(const Place &place, const Samples &over, const Samples &under,
                       std::optional<double> at_least) {
    if (!over.empty() && !under.empty()) {
        add(place, {median(over) / median(under)},
            at_least ? std::optional(Target{Target::at_least, *at_least}) : std::nullopt);
    }
}

void Report::add_missing(const Place &place, const std::string &why) {
    figures_.push_back({place, {}, {}, why});
    print(place, "not measured: " + why);
}

bool Report::empty() const {
    return figures_.empty();
}

void Report::write_json(const std::string &path) const {
    json_t *facts = json_object();
    for (const auto &[name, value] : facts_) {
        json_object_set_new(facts, name.c_str(), json_string(value.c_str()));
    }
    json_t *figures = json_array();
    for (const auto &[place, samples, target, why_missing] : figures_) {
        json_t *values = json_array();
        for (const double sample : samples) {
            json_array_append_new(values, json_real(sample));
        }
        json_t *figure = json_pack("{s[sss] so}", "place", place.table.c_str(), place.row.c_str(),
                                   place.column.c_str(), "samples", values);
        if (target) {
            const char *kind = target->kind == Target::at_least ? "at_least" : "at_most";
            json_object_set_new(figure, kind, json_real(target->bound));
        }
        if (samples.empty()) {
            json_object_set_new(figure, "why_missing", json_string(why_missing.c_str()));
        }
        json_array_append_new(figures, figure);
    }
    json_auto_t *root = json_pack("{so so}", "facts", facts, "figures", figures);
    if (json_dump_file(root, path.c_str(), JSON_REAL_PRECISION(6)) != 0) {
        throw std::runtime_error("cannot write " + path);
    }
}

} // namespace bench
