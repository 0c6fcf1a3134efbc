#include "common/huge_pages.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>

namespace bench {
namespace {

constexpr size_t huge_page_bytes = size_t{2} << 20;

size_t round_up(size_t bytes) {
    return (bytes + huge_page_bytes - 1) / huge_page_bytes * huge_page_bytes;
}

} // namespace

void *map_huge_pages(size_t bytes) {
    const size_t length = round_up(bytes);
    void *mapping = mmap(nullptr, length + huge_page_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        throw std::bad_alloc();
    }
    const auto address = reinterpret_cast<uintptr_t>(mapping);
    const size_t head = round_up(address) - address;
    char *start = static_cast<char *>(mapping) + head;
    if (head != 0) {
        munmap(mapping, head);
    }
    munmap(start + length, huge_page_bytes - head);
    // Where this fails, it fails for Stepwell too; the report shows the system's setting.
    madvise(start, length, MADV_HUGEPAGE);
    return start;
}

void unmap_huge_pages(void *start, size_t bytes) {
    munmap(start, round_up(bytes));
}

} // namespace bench
