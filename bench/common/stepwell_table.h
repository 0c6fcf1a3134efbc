// A Stepwell table in a context of its own. A failure is an exception.
#ifndef BENCH_COMMON_STEPWELL_TABLE_H
#define BENCH_COMMON_STEPWELL_TABLE_H

#include <map>
#include <memory>
#include <string>

#include <absl/types/span.h>
#include <stepwell/stepwell.h>

namespace bench {

using Keys = absl::Span<const int64_t>;
using Settings = std::map<std::string, std::string>;

// Throws the library's message unless `status` is SW_OK.
void check(sw_status status);

sw_table_options table_options(size_t dim);

class StepwellTable {
  public:
    StepwellTable(const Settings &settings, const sw_table_options &options);

    void get(Keys keys, bool insert, float *rows);
    void put(Keys keys, const float *rows);
    void apply_gradients(Keys keys, const float *gradients);
    void prefetch(Keys keys);

    // Puts the first rows of `ids`.
    void put_first_rows(absl::Span<const uint32_t> ids);
    // Puts the first rows of ids 0 up to `count`, in order.
    void fill(size_t count);

    [[nodiscard]] sw_table_stats stats() const;
    [[nodiscard]] sw_context_stats context_stats() const;

  private:
    size_t dim_;
    std::unique_ptr<sw_context, decltype(&sw_context_close)> context_{nullptr, sw_context_close};
    std::unique_ptr<sw_table, decltype(&sw_table_close)> table_{nullptr, sw_table_close};
};

} // namespace bench

#endif
