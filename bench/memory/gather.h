// The limit for any lookup: copying rows out by known row number, in the way that is fastest here.
#ifndef BENCH_MEMORY_GATHER_H
#define BENCH_MEMORY_GATHER_H

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace bench {

class Gather {
  public:
    using Numbers = std::vector<uint32_t>;

    // `rows` has `dim` floats a row, where `dim` is 16 or 64, and starts a cache line.
    Gather(const float *rows, size_t dim);

    // Tries every way on these batches, taking turns, and keeps the fastest.
    void tune(const std::vector<Numbers> &batches, float *out);

    // `out` starts a cache line.
    void operator()(const Numbers &numbers, float *out) const;

    [[nodiscard]] std::string describe() const;

    struct Way {
        void (*copy)(const float *rows, const Numbers &numbers, size_t lines_ahead, float *out);
        size_t lines_ahead;
        int locality;
        bool streams;
    };

  private:
    const float *rows_;
    std::vector<Way> ways_;
    Way best_;
};

} // namespace bench

#endif
