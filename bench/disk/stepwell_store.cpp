#include <vector>

#include "common/data.h"
#include "disk/store.h"

namespace bench {
namespace {

class StepwellStore : public Store {
  public:
    StepwellStore(const StoreSetup &setup, Distribution distribution)
        : table_(setup.stepwell_settings(), table_options(disk_dim)) {
        table_.fill(setup.rows);
        // A fresh log needs no cleaning until it has doubled, which a short run would never see.
        put_batches(Distribution::uniform, setup.rows, unused_batches,
                    setup.rows * 3 / 2 / disk_batch_size);
        if (distribution != Distribution::uniform) {
            put_batches(distribution, setup.rows, 0, first_batch(setup.rows));
        }
        warm_at_ = rows_fetched() + setup.cached_rows() / 4;
    }

    void get(Keys keys, float *rows) override {
        table_.get(keys, true, rows);
    }

    void announce(Keys keys) override {
        table_.prefetch(keys);
    }

    void put(Keys keys, const float *rows) override {
        table_.put(keys, rows);
    }

    bool warmed_up() override {
        return rows_fetched() >= warm_at_;
    }

    uint64_t rows_fetched() final {
        const sw_table_stats stats = table_.stats();
        return stats.misses + stats.prefetched;
    }

  private:
    static constexpr uint64_t unused_batches = uint64_t{1} << 40;

    // In pieces, whose rows add little to the peak of memory.
    void put_batches(Distribution distribution, size_t rows, uint64_t first, uint64_t count) {
        constexpr size_t piece = 2048;
        std::vector<uint32_t> ids(disk_batch_size);
        for (uint64_t batch = first; batch < first + count; batch++) {
            draw_ids(distribution, rows, batch, absl::MakeSpan(ids));
            for (size_t at = 0; at < ids.size(); at += piece) {
                table_.put_first_rows(absl::MakeSpan(ids).subspan(at, piece));
            }
        }
    }

    StepwellTable table_;
    uint64_t warm_at_ = 0;
};

} // namespace

std::unique_ptr<Store> open_stepwell(const StoreSetup &setup, Distribution distribution) {
    return std::make_unique<StepwellStore>(setup, distribution);
}

} // namespace bench
