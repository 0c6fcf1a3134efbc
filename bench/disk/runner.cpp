#include "disk/runner.h"

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <vector>

#include <absl/strings/str_format.h>
#include <xxhash.h>

#include "common/stopwatch.h"

namespace bench {

constexpr size_t most_batches_in_turn = 128;

// Shared with the child. It belongs to the child while `busy`, and otherwise to the parent.
struct Mailbox {
    std::atomic<bool> busy{true};

    double seconds_allowed = 0;
    bool announces = false;
    uint32_t ids[most_batches_in_turn][disk_batch_size]{};

    size_t batches = 0;
    double seconds = 0;
    Usage usage;
    uint64_t rows_fetched = 0;
    uint64_t hashes[most_batches_in_turn]{}; // Of the rows that each batch read.
    bool warmed_up = false;
    size_t peak_resident_bytes = 0;
};

namespace {

constexpr size_t batch_floats = disk_batch_size * disk_dim;

uint64_t hash_rows(const std::vector<float> &rows) {
    return XXH3_64bits(rows.data(), rows.size() * sizeof(float));
}

void add(float amount, float *values, size_t count) {
    std::for_each(values, values + count, [amount](float &value) { value += amount; });
}

// One stopwatch covers the whole turn, so nothing overlaps with time that is not counted. For the
// same reason no batch is announced across turns.
void run_turn(Store &store, Mailbox &mailbox, std::vector<float> &rows) {
    std::vector<int64_t> keys(disk_batch_size);
    std::vector<int64_t> next(disk_batch_size);
    const auto load_next = [&](size_t batch) {
        std::transform(mailbox.ids[batch], mailbox.ids[batch] + disk_batch_size, next.begin(),
                       key_of);
    };
    load_next(0);
    const Usage before = usage_since({});
    const uint64_t fetched_before = store.rows_fetched();
    const Stopwatch turn;
    size_t batch = 0;
    for (bool more = true; more; batch++) {
        keys.swap(next);
        more = batch + 1 < most_batches_in_turn && turn.seconds() < mailbox.seconds_allowed;
        if (more) {
            load_next(batch + 1);
        }
        if (mailbox.announces && batch == 0) {
            store.announce(keys);
        }
        if (mailbox.announces && more) {
            store.announce(next);
        }
        store.get(keys, rows.data());
        mailbox.hashes[batch] = hash_rows(rows);
        add(row_quantum, rows.data(), rows.size());
        store.put(keys, rows.data());
    }
    mailbox.seconds = turn.seconds();
    mailbox.usage = usage_since(before);
    mailbox.rows_fetched = store.rows_fetched() - fetched_before;
    mailbox.batches = batch;
}

[[noreturn]] void serve(const Runner::Open &open, Mailbox &mailbox) {
    // The harness's arrays are resident from the start, so they are part of any peak.
    std::vector<float> rows(batch_floats);
    std::fill_n(&mailbox.ids[0][0], sizeof mailbox.ids / sizeof(uint32_t), 0);
    const std::unique_ptr<Store> store = open();
    for (;;) {
        wait_for_turn(mailbox.busy);
        run_turn(*store, mailbox, rows);
        mailbox.warmed_up = store->warmed_up();
        mailbox.peak_resident_bytes = peak_resident_bytes();
    }
}

} // namespace

Runner::Runner(const std::string &name, const Open &open, size_t rows, Distribution distribution)
    : name_(name), rows_(rows), distribution_(distribution), next_batch_(first_batch(rows)),
      mailbox_(share_with_children<Mailbox>()), process_(name, [&] { serve(open, *mailbox_); }),
      changes_(make_huge_array<uint32_t>(rows)) {
    process_.wait_until_idle(mailbox_->busy);
}

void Runner::warm_up(double turn_seconds) {
    constexpr size_t most_passes = 50;
    while (!mailbox_->warmed_up) {
        if (next_batch_ * disk_batch_size > most_passes * rows_) {
            throw std::runtime_error(
                absl::StrFormat("%s is not warm after %d batches", name_, next_batch_));
        }
        take_turn(turn_seconds, false);
    }
}

Turn Runner::take_turn(double seconds, bool announces) {
    for (size_t batch = 0; batch < most_batches_in_turn; batch++) {
        draw_ids(distribution_, rows_, next_batch_ + batch, absl::MakeSpan(mailbox_->ids[batch]));
    }
    mailbox_->seconds_allowed = seconds;
    mailbox_->announces = announces;
    process_.give_turn(mailbox_->busy);
    verify_turn();
    return {static_cast<double>(mailbox_->batches * disk_batch_size), mailbox_->seconds,
            mailbox_->usage, static_cast<double>(mailbox_->rows_fetched)};
}

// A row is its first row plus one quantum for each earlier batch that held its key.
void Runner::verify_turn() {
    std::vector<float> rows(batch_floats);
    std::vector<uint32_t> before(disk_batch_size);
    for (size_t batch = 0; batch < mailbox_->batches; batch++, next_batch_++) {
        const uint32_t *ids = mailbox_->ids[batch];
        for (size_t i = 0; i < disk_batch_size; i++) {
            before[i] = changes_[ids[i]];
            write_first_row(ids[i], disk_dim, &rows[i * disk_dim]);
            add(static_cast<float>(before[i]) * row_quantum, &rows[i * disk_dim], disk_dim);
        }
        if (hash_rows(rows) != mailbox_->hashes[batch]) {
            throw std::runtime_error(
                absl::StrFormat("%s read a wrong row in batch %d", name_, next_batch_));
        }
        for (size_t i = 0; i < disk_batch_size; i++) {
            changes_[ids[i]] = before[i] + 1;
        }
    }
}

size_t Runner::peak_resident_bytes() const {
    return mailbox_->peak_resident_bytes;
}

size_t Runner::harness_bytes() {
    return sizeof(Mailbox) + batch_floats * sizeof(float);
}

} // namespace bench
