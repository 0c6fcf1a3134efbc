#include "disk/tables.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "common/stopwatch.h"

namespace bench {
namespace {

void write_row(uint32_t id, uint32_t changes, float *row) {
    write_first_row(id, disk_dim, row);
    for (size_t i = 0; i < disk_dim; i++) {
        row[i] += static_cast<float>(changes) * row_quantum;
    }
}

} // namespace

Tables::Tables(const Settings &settings, size_t rows, size_t count)
    : rows_(rows), context_(create_context(settings)), changes_(make_huge_array<uint32_t>(rows)) {
    const sw_table_options options = table_options(disk_dim);
    while (tables_.size() < count) {
        sw_table *table = nullptr;
        check(sw_table_create(context_.get(), &options, &table));
        tables_.emplace_back(table, sw_table_close);
    }
    std::vector<uint32_t> ids;
    for (size_t first = 0; first < rows; first += ids.size()) {
        ids.resize(std::min(step_keys, rows - first));
        std::iota(ids.begin(), ids.end(), static_cast<uint32_t>(first));
        deal(ids, disk_batch_size, false);
    }
}

double Tables::read_and_write(Distribution distribution, size_t call_keys) {
    return deal(draw_step(distribution), call_keys, true);
}

void Tables::write(Distribution distribution, size_t keys) {
    for (size_t written = 0; written < keys; written += step_keys) {
        deal(draw_step(distribution), disk_batch_size, false);
    }
}

std::vector<uint32_t> Tables::draw_step(Distribution distribution) {
    std::vector<uint32_t> ids(step_keys);
    draw_ids(distribution, rows_, steps_++, absl::MakeSpan(ids));
    return ids;
}

double Tables::deal(Ids ids, size_t call_keys, bool reads) {
    double seconds = 0;
    if (tables_.size() == 1) {
        for (size_t first = 0; first < ids.size(); first += call_keys) {
            seconds += call(tables_[0].get(), ids.subspan(first, call_keys), reads);
        }
        return seconds;
    }
    std::vector<std::vector<uint32_t>> hands(tables_.size());
    for (const uint32_t id : ids) {
        hands[id % hands.size()].push_back(id);
    }
    for (size_t i = 0; i < hands.size(); i++) {
        seconds += call(tables_[i].get(), hands[i], reads);
    }
    return seconds;
}

double Tables::call(sw_table *table, Ids ids, bool reads) {
    keys_.resize(ids.size());
    changes_before_.resize(ids.size());
    values_.resize(std::max(values_.size(), ids.size() * disk_dim));
    for (size_t i = 0; i < ids.size(); i++) {
        keys_[i] = key_of(ids[i]);
        changes_before_[i] = changes_[ids[i]];
    }

    const Stopwatch getting;
    if (reads) {
        check(sw_table_get(table, keys_.data(), keys_.size(), true, values_.data()));
    }
    const double seconds = getting.seconds();

    for (size_t i = 0; i < ids.size(); i++) {
        float expected[disk_dim];
        float *row = &values_[i * disk_dim];
        write_row(ids[i], changes_before_[i], expected);
        if (reads && !std::equal(expected, expected + disk_dim, row)) {
            throw std::runtime_error("Stepwell read a wrong row");
        }
        std::transform(expected, expected + disk_dim, row,
                       [](float value) { return value + row_quantum; });
        changes_[ids[i]] = changes_before_[i] + 1;
    }

    const Stopwatch putting;
    check(sw_table_put(table, keys_.data(), keys_.size(), values_.data(), nullptr));
    return seconds + putting.seconds();
}

sw_context_stats Tables::stats() const {
    return stats_of(context_.get());
}

uint64_t Tables::misses() const {
    uint64_t misses = 0;
    for (const Handle<sw_table> &table : tables_) {
        sw_table_stats stats{};
        stats.size = sizeof stats;
        check(sw_table_get_stats(table.get(), &stats));
        misses += stats.misses;
    }
    return misses;
}

} // namespace bench
