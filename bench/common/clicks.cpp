#include "common/clicks.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

namespace bench {
namespace {

struct Log {
    const char *name;
    char separator;
    bool has_header;
    size_t first_column; // Those before it hold labels, numbers and times.
};

constexpr Log logs[] = {{"criteo_kaggle_10k.tsv", '\t', false, 14},
                        {"avazu_10k.csv", ',', true, 3}};

bool count_keys(const std::string &folder, const Log &log, ClickCounts &counts) {
    std::ifstream file(folder + "/clicks/" + log.name);
    std::map<std::pair<size_t, std::string>, double> occurrences;
    std::string line;
    if (log.has_header) {
        std::getline(file, line);
    }
    while (std::getline(file, line)) {
        std::istringstream fields(line);
        std::string value;
        for (size_t column = 0; std::getline(fields, value, log.separator); column++) {
            if (column >= log.first_column && !value.empty()) {
                occurrences[{column, value}]++;
            }
        }
    }
    for (const auto &[key, count] : occurrences) {
        if (count > 1) {
            counts.repeated.push_back(count);
        } else {
            counts.seen_once++;
        }
    }
    return !occurrences.empty();
}

ClickCounts read_logs() {
    const char *folder = std::getenv("STEPWELL_TEST_DATA");
    ClickCounts counts;
    for (const Log &log : logs) {
        if (folder == nullptr || !count_keys(folder, log, counts)) {
            return {};
        }
    }
    std::sort(counts.repeated.rbegin(), counts.repeated.rend());
    return counts;
}

} // namespace

const ClickCounts &click_counts() {
    static const ClickCounts counts = read_logs();
    return counts;
}

} // namespace bench
