// The disk's own rates of direct I/O, measured by fio.
#ifndef BENCH_DISK_FIO_H
#define BENCH_DISK_FIO_H

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace bench {

enum class FioPattern {
    random_reads,
    mixed_sequential // As many writes as reads, and a sync at the end.
};

struct FioJob {
    FioPattern pattern;
    size_t block_bytes;
    std::string engine;
    int threads;

    [[nodiscard]] std::string label() const;
};

class Fio {
  public:
    // Writes a file of this size: reading a hole or unwritten space would not reach the disk.
    Fio(std::filesystem::path folder, size_t file_bytes);

    // Tries the engines and numbers of threads, and gives the fastest job for each block size.
    // Leaves out those that this system refuses, such as small blocks on large sectors.
    [[nodiscard]] std::vector<FioJob> fastest_jobs(FioPattern pattern, double seconds) const;

    [[nodiscard]] double requests_per_second(const FioJob &job, double seconds) const;
    [[nodiscard]] std::string version() const;

  private:
    [[nodiscard]] bool run(std::vector<std::string> arguments) const;
    [[nodiscard]] std::optional<double> try_job(const FioJob &job, double seconds) const;

    std::filesystem::path folder_;
    size_t file_bytes_;
};

} // namespace bench

#endif
