#include "memory/absl_table.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "common/data.h"

namespace bench {
namespace {

constexpr size_t floats_per_line = 16;
constexpr size_t keys_ahead = 16;
constexpr size_t lines_ahead = 64;

// Calls `work` with `dim` as a compile-time constant.
template <typename Work> void with_dim(size_t dim, Work work) {
    if (dim == 16) {
        work(std::integral_constant<size_t, 16>());
    } else {
        work(std::integral_constant<size_t, 64>());
    }
}

template <size_t Dim>
void update_row(AdagradStep step, const float *__restrict gradient, float *__restrict row) {
    float *sums = row + Dim;
    for (size_t i = 0; i < Dim; i++) {
        sums[i] += gradient[i] * gradient[i];
        row[i] -= step.lr * (gradient[i] / (std::sqrt(sums[i]) + step.eps));
    }
}

} // namespace

AbslTable::AbslTable(size_t capacity, size_t dim, bool accumulators)
    : capacity_(capacity), dim_(dim), stride_(accumulators ? 2 * dim : dim),
      rows_(make_huge_array<float>(capacity * stride_)) {
}

float *AbslTable::row(uint32_t number) const {
    return &rows_[number * stride_];
}

size_t AbslTable::size() const {
    return std::max(plain_map_.size(), huge_map_.size());
}

void AbslTable::fill() {
    for (uint32_t id = 0; id < capacity_; id++) {
        write_first_row(id, dim_, row(id));
        std::fill(row(id) + dim_, row(id) + stride_, 0.0F);
    }
    plain_map_.reserve(capacity_);
    huge_map_.reserve(capacity_);
    for (auto id = static_cast<uint32_t>(size()); id < capacity_; id++) {
        plain_map_.try_emplace(key_of(id), id);
        huge_map_.try_emplace(key_of(id), id);
    }
}

template <typename Map> uint32_t AbslTable::find_or_insert(Map &map, int64_t key) {
    const auto [entry, inserted] = map.try_emplace(key, static_cast<uint32_t>(map.size()));
    if (inserted) {
        std::fill_n(row(entry->second), dim_, new_row_value);
    }
    return entry->second;
}

const std::vector<uint32_t> &AbslTable::find_numbers(Keys keys) {
    numbers_.resize(keys.size());
    for (size_t i = 0; i < keys.size(); i++) {
        if (i + keys_ahead < keys.size()) {
            huge_map_.prefetch(keys[i + keys_ahead]);
        }
        numbers_[i] = find_or_insert(huge_map_, keys[i]);
    }
    return numbers_;
}

// The second pass: calls visit(i, row) with the `Floats` of a later row on their way.
template <size_t Floats, typename Visit>
void AbslTable::visit_rows(absl::Span<const uint32_t> numbers, Visit visit) const {
    constexpr size_t rows_ahead = lines_ahead * floats_per_line / Floats;
    for (size_t i = 0; i < numbers.size(); i++) {
        if (i + rows_ahead < numbers.size()) {
            const float *later = row(numbers[i + rows_ahead]);
            for (size_t offset = 0; offset < Floats; offset += floats_per_line) {
                __builtin_prefetch(later + offset);
            }
        }
        visit(i, row(numbers[i]));
    }
}

template <size_t Dim> void AbslTable::sum_repeats(Keys keys, const float *gradients) {
    place_in_batch_.clear();
    place_in_batch_.reserve(keys.size());
    distinct_keys_.clear();
    sums_.resize(keys.size() * Dim);
    for (size_t i = 0; i < keys.size(); i++) {
        const auto [entry, first] =
            place_in_batch_.try_emplace(keys[i], static_cast<uint32_t>(distinct_keys_.size()));
        const float *gradient = gradients + i * Dim;
        float *sum = &sums_[entry->second * Dim];
        if (first) {
            distinct_keys_.push_back(keys[i]);
            std::memcpy(sum, gradient, Dim * sizeof(float));
        } else {
            std::transform(sum, sum + Dim, gradient, sum, std::plus<>());
        }
    }
}

void AbslTable::lookup_plain(Keys keys, float *rows) {
    with_dim(dim_, [&](auto dim) {
        for (size_t i = 0; i < keys.size(); i++) {
            const float *found = row(find_or_insert(plain_map_, keys[i]));
            std::memcpy(rows + i * dim, found, dim * sizeof(float));
        }
    });
}

void AbslTable::lookup_prefetched(Keys keys, float *rows) {
    gather(find_numbers(keys), rows);
}

void AbslTable::gather(absl::Span<const uint32_t> numbers, float *rows) const {
    with_dim(dim_, [&](auto dim) {
        constexpr size_t floats = dim;
        visit_rows<floats>(numbers, [rows](size_t i, const float *found) {
            std::memcpy(rows + i * floats, found, floats * sizeof(float));
        });
    });
}

void AbslTable::adagrad_plain(AdagradStep step, Keys keys, const float *gradients) {
    with_dim(dim_, [&](auto dim) {
        for (size_t i = 0; i < keys.size(); i++) {
            update_row<dim>(step, gradients + i * dim, row(find_or_insert(plain_map_, keys[i])));
        }
    });
}

void AbslTable::adagrad_prefetched(AdagradStep step, Keys keys, const float *gradients) {
    find_numbers(keys);
    with_dim(dim_, [&](auto dim) {
        constexpr size_t floats = dim;
        visit_rows<2 * floats>(numbers_, [step, gradients](size_t i, float *found) {
            update_row<floats>(step, gradients + i * floats, found);
        });
    });
}

void AbslTable::adagrad_summed(AdagradStep step, Keys keys, const float *gradients) {
    with_dim(dim_, [&](auto dim) { sum_repeats<dim>(keys, gradients); });
    adagrad_prefetched(step, distinct_keys_, sums_.data());
}

} // namespace bench
