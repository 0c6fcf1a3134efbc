#ifndef BENCH_COMMON_STOPWATCH_H
#define BENCH_COMMON_STOPWATCH_H

#include <chrono>

namespace bench {

// Wall-clock time since it was made.
class Stopwatch {
  public:
    [[nodiscard]] double seconds() const {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    }

  private:
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

} // namespace bench

#endif
