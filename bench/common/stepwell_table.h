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

template <typename T> using Handle = std::unique_ptr<T, void (*)(T *)>;

// Throws the library's message unless `status` is SW_OK.
void check(sw_status status);

Handle<sw_context> create_context(const Settings &values);
sw_context_stats stats_of(sw_context *context);

sw_table_options table_options(size_t dim);

class StepwellTable {
  public:
    StepwellTable(const Settings &settings, const sw_table_options &options);
    // Loads what `save` wrote.
    StepwellTable(const Settings &settings, const std::string &checkpoint);

    void get(Keys keys, bool insert, float *rows);
    void put(Keys keys, const float *rows);
    void apply_gradients(Keys keys, const float *gradients);
    void prefetch(Keys keys);
    void import(Keys keys, const float *rows);
    void save(const std::string &checkpoint, bool incremental);

    // Puts the first rows of `ids`.
    void put_first_rows(absl::Span<const uint32_t> ids);
    // Puts the first rows of ids 0 up to `count`, in order.
    void fill(size_t count);

    [[nodiscard]] uint64_t digest() const;
    [[nodiscard]] sw_table_stats stats() const;
    [[nodiscard]] sw_context_stats context_stats() const;

  private:
    size_t dim_ = 0;
    Handle<sw_context> context_;
    Handle<sw_table> table_{nullptr, sw_table_close};
};

} // namespace bench

#endif
