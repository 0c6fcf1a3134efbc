#include <vector>

#include "common/data.h"
#include "disk/store.h"

namespace bench {
namespace {

class StepwellStore : public Store {
  public:
    StepwellStore(const StoreSetup &setup, bool prefetch)
        : table_(setup.stepwell_settings(), table_options(disk_dim)), prefetch_(prefetch) {
        table_.fill(setup.rows);
        age_log(setup.rows);
        warm_at_ = rows_fetched() + 2 * setup.cached_rows();
    }

    void get(Keys keys, float *rows) override {
        table_.get(keys, true, rows);
    }

    void announce(Keys keys) override {
        if (prefetch_) {
            table_.prefetch(keys);
        }
    }

    void put(Keys keys, const float *rows) override {
        table_.put(keys, rows);
    }

    bool warmed_up() override {
        return rows_fetched() >= warm_at_;
    }

  private:
    // A fresh log needs no cleaning until it has doubled, which a short run would never see.
    void age_log(size_t rows) {
        constexpr uint64_t unused_batches = uint64_t{1} << 40;
        std::vector<uint32_t> ids(2048);
        for (size_t written = 0; written < rows * 3 / 2; written += ids.size()) {
            draw_ids(Distribution::uniform, rows, unused_batches + written, absl::MakeSpan(ids));
            table_.put_first_rows(ids);
        }
    }

    [[nodiscard]] uint64_t rows_fetched() const {
        const sw_table_stats stats = table_.stats();
        return stats.misses + stats.prefetched;
    }

    StepwellTable table_;
    bool prefetch_;
    uint64_t warm_at_ = 0;
};

} // namespace

std::unique_ptr<Store> open_stepwell(const StoreSetup &setup, bool prefetch) {
    return std::make_unique<StepwellStore>(setup, prefetch);
}

} // namespace bench
