// The in-memory peer: absl::flat_hash_map from a key to its row's number in one array.
//
// The array is on huge pages. Plain loops use a map with the standard allocator; the others use a
// second map on huge pages. The loops are compiled for each dim, as a model's own code would be.
#ifndef BENCH_MEMORY_ABSL_TABLE_H
#define BENCH_MEMORY_ABSL_TABLE_H

#include <vector>

#include <absl/container/flat_hash_map.h>

#include "common/huge_pages.h"
#include "common/stepwell_table.h"

namespace bench {

// Every element of a row that a lookup inserts.
constexpr float new_row_value = 0.5F;

struct AdagradStep {
    float lr;
    float eps;
};

class AbslTable {
  public:
    // `dim` is 16 or 64. With `accumulators`, Adagrad's sums follow each row.
    AbslTable(size_t capacity, size_t dim, bool accumulators);

    // Gives every id below the capacity its first row and zero sums. A row's number is its id.
    void fill();

    // Inserting lookups. One table may grow through only one of the two.
    void lookup_plain(Keys keys, float *rows);
    void lookup_prefetched(Keys keys, float *rows);
    // The first of those two passes. The result lasts until the next call.
    const std::vector<uint32_t> &find_numbers(Keys keys);
    // The second.
    void gather(absl::Span<const uint32_t> numbers, float *rows) const;

    // One update for each occurrence of a key.
    void adagrad_plain(AdagradStep step, Keys keys, const float *gradients);
    void adagrad_prefetched(AdagradStep step, Keys keys, const float *gradients);
    // One update for each key, with its gradients summed in order, as Stepwell does.
    void adagrad_summed(AdagradStep step, Keys keys, const float *gradients);

    [[nodiscard]] size_t size() const;
    [[nodiscard]] float *row(uint32_t number) const;

  private:
    using PlainMap = absl::flat_hash_map<int64_t, uint32_t>;
    using HugeMap = absl::flat_hash_map<int64_t, uint32_t, PlainMap::hasher, PlainMap::key_equal,
                                        HugeAllocator<PlainMap::value_type>>;

    template <typename Map> uint32_t find_or_insert(Map &map, int64_t key);
    template <size_t Floats, typename Visit>
    void visit_rows(absl::Span<const uint32_t> numbers, Visit visit) const;
    template <size_t Dim> void sum_repeats(Keys keys, const float *gradients);

    size_t capacity_;
    size_t dim_;
    size_t stride_;
    HugeArray<float> rows_;
    PlainMap plain_map_;
    HugeMap huge_map_;

    // Scratch for one batch.
    std::vector<uint32_t> numbers_;
    PlainMap place_in_batch_;
    std::vector<int64_t> distinct_keys_;
    std::vector<float, HugeAllocator<float>> sums_;
};

} // namespace bench

#endif
