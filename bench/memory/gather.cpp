#include "memory/gather.h"

#include <cstring>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "common/report.h"
#include "common/stopwatch.h"

namespace bench {
namespace {

constexpr size_t line_floats = 16;

template <size_t Dim, bool Streams> void copy_row(const float *row, float *out) {
#ifdef __x86_64__
    if (Streams) {
        for (size_t at = 0; at < Dim; at += 4) {
            _mm_stream_ps(out + at, _mm_load_ps(row + at));
        }
        return;
    }
#endif
    for (size_t at = 0; at < Dim; at += line_floats) {
        __builtin_prefetch(out + 32 * line_floats + at, 1, 2);
    }
    std::memcpy(out, row, Dim * sizeof(float));
}

// A longer row's first line is asked for three times as far ahead, as Stepwell does.
template <size_t Dim, int Locality, bool Streams>
void copy_rows(const float *rows, const Gather::Numbers &numbers, size_t lines_ahead, float *out) {
    const size_t ahead = lines_ahead * line_floats / Dim;
    const uint32_t *number = numbers.data();
    const size_t count = numbers.size();
    for (size_t i = 0; i < count; i++) {
        if (i + 3 * ahead < count) {
            if (Dim > line_floats) {
                __builtin_prefetch(rows + number[i + 3 * ahead] * Dim, 0, Locality);
            }
            for (size_t at = 0; at < Dim; at += line_floats) {
                __builtin_prefetch(rows + number[i + ahead] * Dim + at, 0, Locality);
            }
        }
        copy_row<Dim, Streams>(rows + number[i] * Dim, out + i * Dim);
    }
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

template <size_t Dim, int... Localities> std::vector<Gather::Way> ways_of() {
    std::vector<Gather::Way> ways;
    for (const size_t lines : {32, 64, 128}) {
        (ways.push_back({copy_rows<Dim, Localities, false>, lines, Localities, false}), ...);
        (ways.push_back({copy_rows<Dim, Localities, true>, lines, Localities, true}), ...);
    }
    return ways;
}

} // namespace

Gather::Gather(const float *rows, size_t dim)
    : rows_(rows), ways_(dim == 16 ? ways_of<16, 0, 2, 3>() : ways_of<64, 0, 2, 3>()),
      best_(ways_[0]) {
}

void Gather::tune(const std::vector<Numbers> &batches, float *out) {
    constexpr size_t turns = 5;
    constexpr size_t batches_in_turn = 2;
    std::vector<Samples> seconds(ways_.size());
    size_t next = 0;
    for (size_t turn = 0; turn < turns * ways_.size(); turn++) {
        best_ = ways_[turn % ways_.size()];
        const Stopwatch stopwatch;
        for (size_t i = 0; i < batches_in_turn; i++) {
            (*this)(batches[next++ % batches.size()], out);
        }
        seconds[turn % ways_.size()].push_back(stopwatch.seconds());
    }
    size_t best = 0;
    for (size_t way = 1; way < ways_.size(); way++) {
        best = median(seconds[way]) < median(seconds[best]) ? way : best;
    }
    best_ = ways_[best];
}

void Gather::operator()(const Numbers &numbers, float *out) const {
    best_.copy(rows_, numbers, best_.lines_ahead, out);
}

std::string Gather::describe() const {
    return std::to_string(best_.lines_ahead) + " lines ahead, locality " +
           std::to_string(best_.locality) + (best_.streams ? ", streaming stores" : "");
}

} // namespace bench
