// A limit on a child's memory that counts the page cache: a control group of its own.
#ifndef BENCH_SERVING_MEMORY_LIMIT_H
#define BENCH_SERVING_MEMORY_LIMIT_H

#include <cstddef>
#include <string>

namespace bench {

class MemoryLimit {
  public:
    // Throws std::system_error where no such group can be made.
    explicit MemoryLimit(size_t bytes);
    MemoryLimit(const MemoryLimit &) = delete;
    MemoryLimit &operator=(const MemoryLimit &) = delete;
    // The processes that entered must have ended.
    ~MemoryLimit();

    // Puts the calling process under the limit. Pages that it has already are not counted.
    void enter() const;
    [[nodiscard]] size_t used_bytes() const;

  private:
    std::string folder_;
    bool unified_ = false;
};

} // namespace bench

#endif
