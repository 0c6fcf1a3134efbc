#include "common/options.h"

#include <getopt.h>

#include <algorithm>
#include <cstdlib>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "common/clicks.h"

namespace bench {
namespace {

using Names = std::set<std::string>;

Names parse_names(const char *flag, const char *text, const Names &known) {
    Names names = absl::StrSplit(text, ',');
    for (const std::string &name : names) {
        if (known.count(name) == 0) {
            throw UsageError(absl::StrFormat("--%s does not know '%s'; choose from %s", flag, name,
                                             absl::StrJoin(known, ", ")));
        }
    }
    return names;
}

std::vector<size_t> parse_dims(const char *text) {
    std::vector<size_t> dims;
    for (const std::string &name : parse_names("dim", text, {"16", "64"})) {
        dims.push_back(std::stoul(name));
    }
    return dims;
}

std::vector<Distribution> parse_distributions(const char *text) {
    constexpr const char *names[] = {"uniform", "zipf", "clicks", "drifting"};
    const Names chosen = parse_names("keys", text, {std::begin(names), std::end(names)});
    if (chosen.count("clicks") != 0 && click_counts().repeated.empty()) {
        throw UsageError("--keys clicks needs the click logs in $STEPWELL_TEST_DATA/clicks");
    }
    std::vector<Distribution> distributions;
    for (size_t number = 0; number < std::size(names); number++) {
        if (chosen.count(names[number]) != 0) {
            distributions.push_back(static_cast<Distribution>(number));
        }
    }
    return distributions;
}

std::vector<Distribution> default_distributions(bool headline) {
    return parse_distributions(headline                          ? "uniform,zipf"
                               : click_counts().repeated.empty() ? "uniform,zipf,drifting"
                                                                 : "uniform,zipf,clicks,drifting");
}

size_t parse_count(const char *flag, absl::string_view text) {
    constexpr size_t most = 1000;
    size_t count = 0;
    if (!absl::SimpleAtoi(text, &count) || count == 0 || count > most) {
        throw UsageError(
            absl::StrFormat("--%s takes a whole number from 1 to %d, not '%s'", flag, most, text));
    }
    return count;
}

std::vector<size_t> parse_thread_counts(const char *text) {
    std::set<size_t> counts;
    for (const absl::string_view count : absl::StrSplit(text, ',')) {
        counts.insert(parse_count("rocksdb-threads", count));
    }
    return {counts.begin(), counts.end()};
}

double parse_scale(const char *text) {
    double scale = 0;
    if (!absl::SimpleAtod(text, &scale) || !(scale > 0 && scale <= 1)) {
        throw UsageError(absl::StrFormat("--scale takes a number in (0, 1], not '%s'", text));
    }
    return scale;
}

void apply_flag(int flag, const char *value, Options &options) {
    switch (flag) {
    case 'w':
        options.workloads = absl::StrSplit(value, ',');
        break;
    case 'H':
        options.headline = true;
        break;
    case 'o':
        options.only = absl::StrSplit(value, ',');
        break;
    case 'n':
        options.peers = false;
        break;
    case 'd':
        options.dims = parse_dims(value);
        break;
    case 'k':
        options.distributions = options.all_distributions = parse_distributions(value);
        break;
    case 'r':
        options.repeats = parse_count("repeats", value);
        break;
    case 's':
        options.scale = parse_scale(value);
        break;
    case 'f':
        options.folder = value;
        break;
    case 'T':
        options.rocksdb_threads = parse_thread_counts(value);
        break;
    case 'R':
        options.rocksdb_options = value;
        break;
    case 'j':
        options.json_path = value;
        break;
    case 'l':
        options.list = true;
        break;
    case 'D':
        options.describe = true;
        break;
    case 'h':
        options.help = true;
        break;
    default:
        throw UsageError("see --help for the flags");
    }
}

} // namespace

const char *usage() {
    return R"(Usage: stepwell-bench [FLAGS]

Measures Stepwell's C interface beside its peers, checks the results, and prints a line for each
figure. `make bench` runs this program and makes tables of its JSON.

  --list                  prints the names of the workloads
  --describe              reports only the machine and the versions
  --workload LIST         the workloads to run (default: all)
  --headline              measures only what the headline table needs
  --dim LIST              16, 64; for lookup and adagrad (default: both)
  --keys LIST             uniform, zipf, clicks, drifting (default: the workload's own choice)
  --only LIST             the contenders to run, as for profiling (default: all), such as
                            stepwell, stepwell-threads, absl-prefetch, gather, rocksdb or fio
  --no-peers              only the contenders whose names start with "stepwell"
  --repeats N             timed turns for each contender (default: 5)
  --scale X               shrinks tables and turns; targets are judged only at 1 (default: 1)
  --folder PATH           where files go (default: TMPDIR, else /var/tmp)
  --rocksdb-threads LIST  RocksDB runs once with each number of readers (default: 2,16,64)
  --rocksdb-options TEXT  overrides RocksDB's options, as "name=value;..."
  --json FILE             also writes every sample to FILE

The click logs are read from $STEPWELL_TEST_DATA/clicks.
Stepwell's other settings come from the environment, as in STEPWELL_AIO_ENGINE=libaio.
Exit status: 0, even if a target is missed; 1 for a wrong result or a failure; 2 for wrong usage.
)";
}

Options parse_options(int argc, char **argv) {
    static const option flags[] = {
        {"workload", required_argument, nullptr, 'w'},
        {"list", no_argument, nullptr, 'l'},
        {"describe", no_argument, nullptr, 'D'},
        {"headline", no_argument, nullptr, 'H'},
        {"dim", required_argument, nullptr, 'd'},
        {"keys", required_argument, nullptr, 'k'},
        {"only", required_argument, nullptr, 'o'},
        {"no-peers", no_argument, nullptr, 'n'},
        {"repeats", required_argument, nullptr, 'r'},
        {"scale", required_argument, nullptr, 's'},
        {"folder", required_argument, nullptr, 'f'},
        {"rocksdb-threads", required_argument, nullptr, 'T'},
        {"rocksdb-options", required_argument, nullptr, 'R'},
        {"json", required_argument, nullptr, 'j'},
        {"help", no_argument, nullptr, 'h'},
        {nullptr, 0, nullptr, 0},
    };
    Options options;
    const char *temporary = std::getenv("TMPDIR");
    options.folder = temporary != nullptr && *temporary != '\0' ? temporary : "/var/tmp";
    for (int flag = 0; (flag = getopt_long(argc, argv, "h", flags, nullptr)) != -1;) {
        apply_flag(flag, optarg, options);
    }
    if (optind < argc) {
        throw UsageError(absl::StrFormat("unexpected argument '%s'; see --help", argv[optind]));
    }
    if (options.all_distributions.empty()) {
        options.all_distributions = default_distributions(options.headline);
    }
    return options;
}

bool Options::runs(const std::string &workload) const {
    return workloads.empty() || workloads.count(workload) != 0;
}

bool Options::includes(const std::string &contender) const {
    return (only.empty() || only.count(contender) != 0) &&
           (peers || absl::StartsWith(contender, "stepwell"));
}

size_t Options::shortened(size_t full, size_t least) const {
    return scaled(headline ? full / 2 : full, least);
}

size_t Options::scaled(size_t full, size_t least) const {
    return std::max(least, static_cast<size_t>(static_cast<double>(full) * scale));
}

} // namespace bench
