// RocksDB, tuned for point reads and rewrites of rows that need not survive a crash.
#include "disk/rocksdb_store.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <vector>

#include <absl/strings/str_cat.h>
#include <rocksdb/cache.h>
#include <rocksdb/convenience.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>

#include "common/crew.h"
#include "common/data.h"

namespace bench {
namespace {

namespace fs = std::filesystem;

constexpr size_t rows_per_file = 250'000;
constexpr size_t keys_per_multiget = 32;
constexpr size_t warm_up_threads = 16;

// A key, with the place of its row in a batch or its id.
struct Entry {
    uint64_t big_endian_key;
    uint32_t place;

    static Entry of(int64_t key, size_t place) {
        return {big_endian(key), static_cast<uint32_t>(place)};
    }
    [[nodiscard]] rocksdb::Slice key() const {
        return {reinterpret_cast<const char *>(&big_endian_key), sizeof big_endian_key};
    }
    bool operator<(const Entry &other) const {
        return std::pair(be64toh(big_endian_key), place) <
               std::pair(be64toh(other.big_endian_key), other.place);
    }
};

rocksdb::Options tuned_options(const StoreSetup &setup, const std::string &overrides) {
    rocksdb::Options options;
    options.create_if_missing = true;
    options.use_direct_reads = true;
    options.use_direct_io_for_flush_and_compaction = true;
    options.compaction_readahead_size = size_t{2} << 20;
    options.compression = rocksdb::kNoCompression;
    options.level_compaction_dynamic_level_bytes = true;
    options.avoid_flush_during_shutdown = true;

    // Every row that is read is written again, so the memtable is the cache that matters. Updating
    // in place keeps the versions of hot keys from filling it.
    options.write_buffer_size = setup.budget_bytes() * 3 / 8;
    options.max_write_buffer_number = 2;
    options.inplace_update_support = true;
    options.allow_concurrent_memtable_write = false;
    options.memtable_whole_key_filtering = true;
    options.memtable_prefix_bloom_size_ratio = 0.02;

    rocksdb::BlockBasedTableOptions table;
    table.block_size = 1024;
    table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
    table.index_block_restart_interval = 8;
    options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
    require_ok(rocksdb::GetOptionsFromString(options, overrides, &options));
    return options;
}

fs::path sorted_files(const StoreSetup &setup) {
    return setup.folder / "rocksdb-sorted";
}

uint64_t property(rocksdb::DB &db, const std::string &name) {
    uint64_t value = 0;
    if (!db.GetIntProperty(name, &value)) {
        throw std::runtime_error("RocksDB has no property " + name);
    }
    return value;
}

void ingest(rocksdb::DB &db, const fs::path &sorted, const fs::path &links) {
    fs::copy(sorted, links, fs::copy_options::recursive | fs::copy_options::create_hard_links);
    std::vector<std::string> files;
    for (const fs::directory_entry &file : fs::directory_iterator(links)) {
        files.push_back(file.path());
    }
    rocksdb::IngestExternalFileOptions options;
    options.move_files = true;
    options.write_global_seqno = false; // Other processes link to the same files.
    require_ok(db.IngestExternalFile(files, options));
}

// Indexes and filters stay in memory. The block cache gets what they and the memtables leave.
void size_block_cache(rocksdb::DB &db, const rocksdb::Options &options, size_t budget) {
    const size_t taken =
        options.write_buffer_size * static_cast<size_t>(options.max_write_buffer_number) +
        property(db, rocksdb::DB::Properties::kEstimateTableReadersMem);
    options.table_factory->GetOptions<rocksdb::BlockBasedTableOptions>()->block_cache->SetCapacity(
        budget - std::min(budget, taken));
}

class RocksdbStore : public Store {
  public:
    RocksdbStore(const StoreSetup &setup, const std::string &overrides, size_t threads)
        : db_(open_prepared_rocksdb(setup, overrides, absl::StrCat("rocksdb-", threads))),
          timed_threads_(threads),
          loaded_bytes_(property(*db_, rocksdb::DB::Properties::kLiveSstFilesSize)) {
    }

    void get(Keys keys, float *rows) override {
        sort_and_group(keys);
        crew_->run((groups() + keys_per_multiget - 1) / keys_per_multiget, [&](size_t piece) {
            const size_t first = piece * keys_per_multiget;
            read_groups(first, std::min(keys_per_multiget, groups() - first), rows);
        });
    }

    void announce(Keys /*keys*/) override {
    }

    void put(Keys /*keys*/, const float *rows) override {
        writes_.Clear();
        for (size_t group = 0; group < groups(); group++) {
            const Entry &last = entries_[starts_[group + 1] - 1];
            require_ok(writes_.Put(last.key(), value_of(rows + last.place * disk_dim)));
        }
        rocksdb::WriteOptions options;
        options.disableWAL = true;
        require_ok(db_->Write(options, &writes_));
    }

    // The first flush shows that a memtable has filled; the block cache fills long before.
    bool warmed_up() override {
        const bool flushed =
            property(*db_, rocksdb::DB::Properties::kLiveSstFilesSize) != loaded_bytes_;
        if (flushed && crew_->size() != timed_threads_) {
            crew_.emplace(timed_threads_);
        }
        return flushed;
    }

  private:
    void sort_and_group(Keys keys) {
        entries_.clear();
        for (size_t place = 0; place < keys.size(); place++) {
            entries_.push_back(Entry::of(keys[place], place));
        }
        std::sort(entries_.begin(), entries_.end());
        starts_.clear();
        for (size_t i = 0; i < entries_.size(); i++) {
            if (i == 0 || entries_[i].big_endian_key != entries_[i - 1].big_endian_key) {
                starts_.push_back(i);
            }
        }
        starts_.push_back(entries_.size());
    }

    [[nodiscard]] size_t groups() const {
        return starts_.size() - 1;
    }

    void read_groups(size_t first, size_t count, float *rows) const {
        rocksdb::Slice keys[keys_per_multiget];
        rocksdb::PinnableSlice values[keys_per_multiget];
        rocksdb::Status statuses[keys_per_multiget];
        for (size_t i = 0; i < count; i++) {
            keys[i] = entries_[starts_[first + i]].key();
        }
        db_->MultiGet(rocksdb::ReadOptions(), db_->DefaultColumnFamily(), count, keys, values,
                      statuses, /*sorted_input=*/true);
        for (size_t i = 0; i < count; i++) {
            require_ok(statuses[i]);
            for (size_t entry = starts_[first + i]; entry < starts_[first + i + 1]; entry++) {
                std::memcpy(rows + entries_[entry].place * disk_dim, values[i].data(),
                            disk_row_bytes);
            }
        }
    }

    std::unique_ptr<rocksdb::DB> db_;
    size_t timed_threads_;
    std::optional<Crew> crew_{warm_up_threads};
    uint64_t loaded_bytes_;
    std::vector<Entry> entries_; // The latest batch, sorted.
    std::vector<size_t> starts_; // Where each distinct key's entries start, then their end.
    rocksdb::WriteBatch writes_;
};

} // namespace

void require_ok(const rocksdb::Status &status) {
    if (!status.ok()) {
        throw std::runtime_error("RocksDB: " + status.ToString());
    }
}

void prepare_rocksdb(const StoreSetup &setup, const std::string &overrides) {
    std::vector<Entry> entries;
    entries.reserve(setup.rows);
    for (uint32_t id = 0; id < setup.rows; id++) {
        entries.push_back(Entry::of(key_of(id), id));
    }
    std::sort(entries.begin(), entries.end());
    fs::create_directory(sorted_files(setup));
    const rocksdb::Options options = tuned_options(setup, overrides);
    for (size_t first = 0; first < entries.size(); first += rows_per_file) {
        rocksdb::SstFileWriter writer(rocksdb::EnvOptions(options), options);
        require_ok(writer.Open(sorted_files(setup) / absl::StrCat(first, ".sst")));
        for (const Entry &entry : absl::MakeSpan(entries).subspan(first, rows_per_file)) {
            float row[disk_dim];
            write_first_row(entry.place, disk_dim, row);
            require_ok(writer.Put(entry.key(), value_of(row)));
        }
        require_ok(writer.Finish());
    }
}

std::unique_ptr<rocksdb::DB> open_prepared_rocksdb(const StoreSetup &setup,
                                                   const std::string &overrides,
                                                   const std::string &name) {
    const rocksdb::Options options = tuned_options(setup, overrides);
    const fs::path folder = setup.folder / name;
    fs::remove_all(folder);
    rocksdb::DB *opened = nullptr;
    require_ok(rocksdb::DB::Open(options, folder, &opened));
    std::unique_ptr<rocksdb::DB> db(opened);
    ingest(*db, sorted_files(setup), folder / "incoming");
    size_block_cache(*db, options, setup.budget_bytes());
    return db;
}

std::unique_ptr<Store> open_rocksdb(const StoreSetup &setup, const std::string &overrides,
                                    size_t threads) {
    return std::make_unique<RocksdbStore>(setup, overrides, threads);
}

} // namespace bench
