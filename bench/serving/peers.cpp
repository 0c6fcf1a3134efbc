// LMDB and RocksDB as replicas, tuned for reading.
#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include <absl/strings/str_cat.h>
#include <lmdb.h>

#include "common/crew.h"
#include "disk/rocksdb_store.h"
#include "serving/replica.h"

namespace bench {
namespace {

// A key, and the place of its row in a batch or its id.
using Entry = std::pair<uint64_t, size_t>;
using Entries = absl::Span<const Entry>;

// Sorts a batch, reads a repeated key once, and shares the reads among threads.
class Peer : public Replica {
  public:
    void get(Keys keys, float *rows) final {
        distinct_.clear();
        for (size_t place = 0; place < keys.size(); place++) {
            distinct_.emplace_back(keys[place], place);
        }
        std::sort(distinct_.begin(), distinct_.end());
        repeats_.clear();
        const auto is_repeat = [&](const Entry &first, const Entry &later) {
            if (first.first == later.first) {
                repeats_.emplace_back(first.second, later.second);
            }
            return first.first == later.first;
        };
        distinct_.erase(std::unique(distinct_.begin(), distinct_.end(), is_repeat),
                        distinct_.end());

        const size_t length = distinct_.size() / (2 * crew_->size() - 1) + 1;
        crew_->run((distinct_.size() + length - 1) / length, [&](size_t piece) {
            read(Entries(distinct_).subspan(piece * length, length), rows);
        });
        for (const auto &[from, to] : repeats_) {
            std::memcpy(rows + to * disk_dim, rows + from * disk_dim, disk_row_bytes);
        }
    }

    [[nodiscard]] std::vector<size_t> thread_counts() const final {
        return {1, 2, 8, 16, 32};
    }

    void use_threads(size_t count) final {
        crew_.emplace(count);
    }

  protected:
    virtual void read(Entries entries, float *rows) const = 0;

  private:
    std::optional<Crew> crew_{1};
    std::vector<Entry> distinct_;
    std::vector<std::pair<size_t, size_t>> repeats_;
};

// LMDB

void require_success(int result) {
    if (result != MDB_SUCCESS) {
        throw std::runtime_error(std::string("LMDB: ") + mdb_strerror(result));
    }
}

class LmdbReplica : public Peer {
  public:
    LmdbReplica(const StoreSetup &setup, const MemoryLimit *limit) : limited_(limit != nullptr) {
        const std::filesystem::path path = setup.folder / "lmdb";
        std::filesystem::remove(path);
        open(path, setup.rows);
        load(setup.rows);
        require_success(mdb_env_sync(environment_.get(), 1));
        if (limit != nullptr) {
            // Pages that are mapped would stay in the page cache, where the limit has not seen
            // them.
            open(path, setup.rows);
            require_success(posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED));
            malloc_trim(0);
            limit->enter();
        } else {
            touch_all();
        }
    }

    void apply(Keys keys, const float *rows) override {
        if (limited_) {
            fault_in(keys);
        }
        Handle<MDB_txn> transaction = begin(0);
        for (size_t i = 0; i < keys.size(); i++) {
            put(transaction.get(), keys[i], rows + i * disk_dim, 0);
        }
        require_success(mdb_txn_commit(transaction.release()));
        // A reader's page fault would otherwise wait for changed pages to be written.
        if (limited_) {
            sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
        }
    }

  private:
    void open(const std::filesystem::path &path, size_t rows) {
        environment_.reset();
        MDB_env *environment = nullptr;
        require_success(mdb_env_create(&environment));
        environment_.reset(environment);
        require_success(mdb_env_set_mapsize(environment, rows * disk_row_bytes * 16));
        const unsigned flags = MDB_NOSUBDIR | MDB_NOSYNC | MDB_NOMEMINIT;
        require_success(
            mdb_env_open(environment, path.c_str(), flags | (limited_ ? MDB_NORDAHEAD : 0), 0600));
        require_success(mdb_env_get_fd(environment, &descriptor_));
        Handle<MDB_txn> transaction = begin(0);
        require_success(mdb_dbi_open(transaction.get(), nullptr, MDB_INTEGERKEY, &database_));
        require_success(mdb_txn_commit(transaction.release()));
    }

    [[nodiscard]] Handle<MDB_txn> begin(unsigned flags) const {
        MDB_txn *transaction = nullptr;
        require_success(mdb_txn_begin(environment_.get(), nullptr, flags, &transaction));
        return {transaction, mdb_txn_abort};
    }

    void put(MDB_txn *transaction, uint64_t key, const float *row, unsigned flags) const {
        MDB_val name{sizeof key, &key};
        MDB_val value{disk_row_bytes, const_cast<float *>(row)};
        require_success(mdb_put(transaction, database_, &name, &value, flags));
    }

    // Appending in order fills the pages.
    void load(size_t rows) const {
        constexpr size_t rows_in_transaction = 1 << 14;
        std::vector<Entry> entries;
        for (uint32_t id = 0; id < rows; id++) {
            entries.emplace_back(key_of(id), id);
        }
        std::sort(entries.begin(), entries.end());
        for (size_t first = 0; first < rows; first += rows_in_transaction) {
            Handle<MDB_txn> transaction = begin(0);
            for (const auto &[key, id] : Entries(entries).subspan(first, rows_in_transaction)) {
                float row[disk_dim];
                write_first_row(static_cast<uint32_t>(id), disk_dim, row);
                put(transaction.get(), key, row, MDB_APPEND);
            }
            require_success(mdb_txn_commit(transaction.release()));
        }
    }

    // A transaction would wait for its pages one by one, and fall behind the increments.
    void fault_in(Keys keys) {
        const size_t length = keys.size() / faulters_.size() + 1;
        faulters_.run((keys.size() + length - 1) / length, [&](size_t piece) {
            const Handle<MDB_txn> transaction = begin(MDB_RDONLY);
            for (int64_t key : keys.subspan(piece * length, length)) {
                MDB_val name{sizeof key, &key};
                MDB_val value;
                require_success(mdb_get(transaction.get(), database_, &name, &value));
            }
        });
    }

    void touch_all() const {
        const Handle<MDB_txn> transaction = begin(MDB_RDONLY);
        MDB_cursor *cursor = nullptr;
        require_success(mdb_cursor_open(transaction.get(), database_, &cursor));
        for (MDB_val name, value; mdb_cursor_get(cursor, &name, &value, MDB_NEXT) == MDB_SUCCESS;) {
        }
        mdb_cursor_close(cursor);
    }

    // The rows are copied afterwards, so that their cache misses overlap with the searches.
    void read(Entries entries, float *rows) const override {
        const Handle<MDB_txn> transaction = begin(MDB_RDONLY);
        std::vector<MDB_val> values(entries.size());
        for (size_t i = 0; i < entries.size(); i++) {
            uint64_t key = entries[i].first;
            MDB_val name{sizeof key, &key};
            require_success(mdb_get(transaction.get(), database_, &name, &values[i]));
            for (size_t at = 0; at < disk_row_bytes; at += 64) {
                __builtin_prefetch(static_cast<const char *>(values[i].mv_data) + at + 63);
            }
        }
        for (size_t i = 0; i < entries.size(); i++) {
            std::memcpy(rows + entries[i].second * disk_dim, values[i].mv_data, disk_row_bytes);
        }
    }

    bool limited_;
    Handle<MDB_env> environment_{nullptr, mdb_env_close};
    MDB_dbi database_ = 0;
    int descriptor_ = -1;
    Crew faulters_{8};
};

// RocksDB

// Increments are few beside the reads, so the memtables are small. Updating in place would lock.
std::string reading_options(const StoreSetup &setup, bool fits) {
    const std::string common = "inplace_update_support=false;write_buffer_size=" +
                               std::to_string(setup.budget_bytes() / 16) + ";";
    return common + (fits ? "use_direct_reads=false;use_direct_io_for_flush_and_compaction=false;"
                            "allow_mmap_reads=true;"
                          : "");
}

class RocksdbReplica : public Peer {
  public:
    RocksdbReplica(const StoreSetup &setup, const std::string &overrides, bool fits)
        : db_(open_prepared_rocksdb(setup, reading_options(setup, fits) + overrides,
                                    "rocksdb-replica")) {
        if (fits) {
            reading_.verify_checksums = false;
            reading_.fill_cache = false;
            const std::unique_ptr<rocksdb::Iterator> all(db_->NewIterator(reading_));
            for (all->SeekToFirst(); all->Valid(); all->Next()) {
            }
            require_ok(all->status());
        }
    }

    void apply(Keys keys, const float *rows) override {
        rocksdb::WriteBatch writes;
        for (size_t i = 0; i < keys.size(); i++) {
            const uint64_t key = big_endian(keys[i]);
            require_ok(writes.Put(name_of(key), value_of(rows + i * disk_dim)));
        }
        rocksdb::WriteOptions options;
        options.disableWAL = true;
        require_ok(db_->Write(options, &writes));
    }

  private:
    static rocksdb::Slice name_of(const uint64_t &key) {
        return {reinterpret_cast<const char *>(&key), sizeof key};
    }

    void read(Entries entries, float *rows) const override {
        const size_t count = entries.size();
        std::vector<uint64_t> keys(count);
        std::vector<rocksdb::Slice> names(count);
        std::vector<rocksdb::PinnableSlice> values(count);
        std::vector<rocksdb::Status> statuses(count);
        for (size_t i = 0; i < count; i++) {
            keys[i] = big_endian(static_cast<int64_t>(entries[i].first));
            names[i] = name_of(keys[i]);
        }
        db_->MultiGet(reading_, db_->DefaultColumnFamily(), count, names.data(), values.data(),
                      statuses.data(), /*sorted_input=*/true);
        for (size_t i = 0; i < count; i++) {
            require_ok(statuses[i]);
            std::memcpy(rows + entries[i].second * disk_dim, values[i].data(), disk_row_bytes);
        }
    }

    std::unique_ptr<rocksdb::DB> db_;
    rocksdb::ReadOptions reading_;
};

} // namespace

std::unique_ptr<Replica> open_lmdb_replica(const StoreSetup &setup, const MemoryLimit *limit) {
    return std::make_unique<LmdbReplica>(setup, limit);
}

std::string lmdb_version() {
    return absl::StrCat(MDB_VERSION_MAJOR, ".", MDB_VERSION_MINOR, ".", MDB_VERSION_PATCH);
}

std::unique_ptr<Replica> open_rocksdb_replica(const StoreSetup &setup, const std::string &overrides,
                                              bool fits) {
    return std::make_unique<RocksdbReplica>(setup, overrides, fits);
}

} // namespace bench
