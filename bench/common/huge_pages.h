// Memory on transparent huge pages, as Stepwell gives its own rows.
#ifndef BENCH_COMMON_HUGE_PAGES_H
#define BENCH_COMMON_HUGE_PAGES_H

#include <cstddef>
#include <memory>

namespace bench {

// Zeroed, aligned to a huge page, and not resident until touched.
void *map_huge_pages(size_t bytes);
void unmap_huge_pages(void *start, size_t bytes);

template <typename T> struct HugeAllocator {
    using value_type = T;

    HugeAllocator() = default;
    template <typename U> HugeAllocator(const HugeAllocator<U> & /*other*/) {
    }
    T *allocate(size_t count) {
        return static_cast<T *>(map_huge_pages(count * sizeof(T)));
    }
    void deallocate(T *start, size_t count) {
        unmap_huge_pages(start, count * sizeof(T));
    }
    bool operator==(const HugeAllocator & /*other*/) const {
        return true;
    }
    bool operator!=(const HugeAllocator & /*other*/) const {
        return false;
    }
};

struct HugeDeleter {
    size_t bytes;

    void operator()(void *start) const {
        unmap_huge_pages(start, bytes);
    }
};

template <typename T> using HugeArray = std::unique_ptr<T[], HugeDeleter>;

template <typename T> HugeArray<T> make_huge_array(size_t count) {
    return {HugeAllocator<T>().allocate(count), HugeDeleter{count * sizeof(T)}};
}

} // namespace bench

#endif
