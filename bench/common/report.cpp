#include "common/report.h"

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <jansson.h>

#include "common/stopwatch.h"

namespace bench {
namespace {

using Line = std::vector<std::string>;

void add_once(Line &names, const std::string &name) {
    if (std::find(names.begin(), names.end(), name) == names.end()) {
        names.push_back(name);
    }
}

std::string table_line(const std::string &head, const Line &cells) {
    return absl::StrCat("| ", head, " | ", absl::StrJoin(cells, " | "), " |\n");
}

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

} // namespace

double median(Samples samples) {
    std::sort(samples.begin(), samples.end());
    return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

void progress(const std::string &message) {
    static const Stopwatch run;
    std::fprintf(stderr, "[%4.0f s] %s\n", run.seconds(), message.c_str());
}

bool Report::Figure::met() const {
    const double value = median(samples);
    return target &&
           (target->kind == Target::at_least ? value >= target->bound : value <= target->bound);
}

Report::Report(bool judged) : judged_(judged) {
}

void Report::add_fact(const std::string &name, const std::string &value) {
    const std::pair fact(name, value);
    if (std::find(facts_.begin(), facts_.end(), fact) == facts_.end()) {
        facts_.push_back(fact);
    }
}

void Report::add(const Place &place, const Samples &samples, std::optional<Target> target) {
    if (samples.empty()) {
        return;
    }
    figures_.push_back({place, samples, judged_ ? target : std::nullopt});
    if (target) {
        absl::StrAppendFormat(&figures_.back().place.row, " (target: at %s %.4g)",
                              target->kind == Target::at_least ? "least" : "most", target->bound);
    }
}

void Report::add_ratio(const Place &place, const Samples &over, const Samples &under,
                       std::optional<double> at_least) {
    if (!over.empty() && !under.empty()) {
        add(place, {median(over) / median(under)},
            at_least ? std::optional(Target{Target::at_least, *at_least}) : std::nullopt);
    }
}

bool Report::empty() const {
    return figures_.empty();
}

std::string Report::cell(const Place &place) const {
    for (const Figure &figure : figures_) {
        if (figure.place.table == place.table && figure.place.row == place.row &&
            figure.place.column == place.column) {
            const char *outcome = figure.met() ? ", met" : ", **missed**";
            return summary(figure.samples) + (figure.target ? outcome : "");
        }
    }
    return "";
}

std::string Report::table(const std::string &title) const {
    Line rows;
    Line columns;
    for (const Figure &figure : figures_) {
        if (figure.place.table == title) {
            add_once(rows, figure.place.row);
            add_once(columns, figure.place.column);
        }
    }
    std::string text = absl::StrCat("\n### ", title, "\n\n", table_line("", columns),
                                    table_line("---", Line(columns.size(), "---:")));
    for (const std::string &row : rows) {
        Line cells;
        for (const std::string &column : columns) {
            cells.push_back(cell({title, row, column}));
        }
        text += table_line(row, cells);
    }
    return text;
}

std::string Report::verdict() const {
    if (!judged_) {
        return "Targets are not judged below the full size.";
    }
    size_t targets = 0;
    size_t met = 0;
    for (const Figure &figure : figures_) {
        targets += figure.target ? 1 : 0;
        met += figure.met() ? 1 : 0;
    }
    return absl::StrFormat("%d of %d targets met.", met, targets);
}

std::string Report::markdown() const {
    std::string text = "### Machine and versions\n\n";
    for (const auto &[name, value] : facts_) {
        absl::StrAppend(&text, "- ", name, ": ", value, "\n");
    }
    Line titles;
    for (const Figure &figure : figures_) {
        add_once(titles, figure.place.table);
    }
    for (const std::string &title : titles) {
        text += table(title);
    }
    return absl::StrCat(text, "\nEach figure is a median, and ± is half the range. ", verdict(),
                        "\n");
}

void Report::write_json(const std::string &path) const {
    json_t *facts = json_object();
    for (const auto &[name, value] : facts_) {
        json_object_set_new(facts, name.c_str(), json_string(value.c_str()));
    }
    json_t *figures = json_array();
    for (const Figure &figure : figures_) {
        json_t *samples = json_array();
        for (const double sample : figure.samples) {
            json_array_append_new(samples, json_real(sample));
        }
        json_array_append_new(
            figures,
            json_pack("{ss ss ss sf so so* so*}", "table", figure.place.table.c_str(), "row",
                      figure.place.row.c_str(), "column", figure.place.column.c_str(), "median",
                      median(figure.samples), "samples", samples, "target",
                      figure.target ? json_real(figure.target->bound) : nullptr, "met",
                      figure.target ? json_boolean(figure.met()) : nullptr));
    }
    json_auto_t *root = json_pack("{so so}", "facts", facts, "figures", figures);
    if (json_dump_file(root, path.c_str(), JSON_INDENT(2) | JSON_REAL_PRECISION(6)) != 0) {
        throw std::runtime_error("cannot write " + path);
    }
}

} // namespace bench
