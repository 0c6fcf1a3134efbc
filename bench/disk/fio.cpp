#include "disk/fio.h"

#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <system_error>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <jansson.h>

#include "disk/process.h"

namespace bench {
namespace {

using Json = std::unique_ptr<json_t, decltype(&json_decref)>;

Json read_output(const std::filesystem::path &folder) {
    json_error_t error;
    Json output(json_load_file((folder / "fio.json").c_str(), 0, &error), json_decref);
    if (!output) {
        throw std::runtime_error(absl::StrCat("cannot read fio's output: ", error.text));
    }
    return output;
}

std::vector<size_t> block_sizes(FioPattern pattern) {
    if (pattern == FioPattern::random_reads) {
        return {512, 4096};
    }
    return {1 << 20};
}

std::vector<std::string> pattern_arguments(const FioJob &job, size_t file_bytes) {
    if (job.pattern == FioPattern::random_reads) {
        return {"--rw=randread",
                "--norandommap",
                "--randrepeat=0",
                "--iodepth=256",
                "--iodepth_batch_submit=32",
                "--iodepth_batch_complete_min=32",
                "--iodepth_batch_complete_max=256"};
    }
    // Each job has a stretch of its own, so that none reads what another has just fetched.
    const size_t stretch = file_bytes / job.threads / job.block_bytes * job.block_bytes;
    return {"--rw=rw",
            "--rwmixread=50",
            "--iodepth=32",
            "--end_fsync=1",
            absl::StrCat("--size=", stretch),
            absl::StrCat("--offset_increment=", stretch)};
}

} // namespace

std::string FioJob::label() const {
    return absl::StrFormat("fio, %s of %d bytes (%s, numjobs=%d)",
                           pattern == FioPattern::random_reads ? "random reads"
                                                               : "sequential reads and writes",
                           block_bytes, engine, threads);
}

Fio::Fio(std::filesystem::path folder, size_t file_bytes)
    : folder_(std::move(folder)), file_bytes_(file_bytes) {
    if (!run({"--rw=write", "--bs=1M", "--end_fsync=1"})) {
        throw std::runtime_error("fio could not write in " + folder_.parent_path().string() +
                                 "; it must be installed, and --folder must allow direct I/O");
    }
}

bool Fio::run(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(),
                     {"fio", "--output-format=json", "--output=fio.json", "--name=disk", "--thread",
                      "--filename=fio.data", "--direct=1", absl::StrCat("--size=", file_bytes_)});
    std::vector<char *> argv(arguments.size() + 1);
    for (size_t i = 0; i < arguments.size(); i++) {
        argv[i] = arguments[i].data();
    }
    return Process("fio",
                   [&] {
                       std::filesystem::current_path(folder_);
                       // Buffers on huge pages can double its sequential rate.
                       setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", 1);
                       execvp(argv[0], argv.data());
                       throw std::system_error(errno, std::generic_category(), "cannot start");
                   })
        .succeeded();
}

std::optional<double> Fio::try_job(const FioJob &job, double seconds) const {
    std::vector<std::string> arguments = pattern_arguments(job, file_bytes_);
    arguments.insert(arguments.end(),
                     {"--gtod_reduce=1", "--group_reporting", "--time_based",
                      absl::StrFormat("--runtime=%.0fms", seconds * 1e3),
                      absl::StrCat("--bs=", job.block_bytes), "--ioengine=" + job.engine,
                      absl::StrCat("--numjobs=", job.threads)});
    if (!run(arguments)) {
        return std::nullopt;
    }
    double reads = 0;
    double writes = 0;
    if (json_unpack(read_output(folder_).get(), "{s[{s{sF}s{sF}}]}", "jobs", "read", "iops", &reads,
                    "write", "iops", &writes) != 0) {
        throw std::runtime_error("fio's output has no rate of requests");
    }
    return reads + writes;
}

std::vector<FioJob> Fio::fastest_jobs(FioPattern pattern, double seconds) const {
    std::vector<FioJob> jobs;
    for (const size_t block_bytes : block_sizes(pattern)) {
        std::optional<FioJob> fastest;
        double best = 0;
        for (const char *engine : {"io_uring", "libaio"}) {
            for (const int threads : {1, 2}) {
                const FioJob job{pattern, block_bytes, engine, threads};
                const double rate = try_job(job, seconds).value_or(0);
                if (rate > best) {
                    best = rate;
                    fastest = job;
                }
            }
        }
        if (fastest) {
            jobs.push_back(*fastest);
        }
    }
    if (jobs.empty()) {
        throw std::runtime_error("fio could read with neither io_uring nor libaio");
    }
    return jobs;
}

double Fio::requests_per_second(const FioJob &job, double seconds) const {
    const std::optional<double> rate = try_job(job, seconds);
    if (!rate) {
        throw std::runtime_error(job.label() + " failed");
    }
    return *rate;
}

std::string Fio::version() const {
    const Json output = read_output(folder_);
    const char *version = json_string_value(json_object_get(output.get(), "fio version"));
    return version != nullptr ? version : "unknown";
}

} // namespace bench
