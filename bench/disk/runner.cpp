#include "disk/runner.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <new>
#include <stdexcept>
#include <vector>

#include <absl/strings/str_format.h>
#include <xxhash.h>

#include "common/machine.h"
#include "common/stopwatch.h"

namespace bench {

constexpr size_t most_batches_in_turn = 128;

// Shared with the child. It belongs to the child while `busy`, and otherwise to the parent.
struct Mailbox {
    std::atomic<bool> busy{true};

    double seconds_allowed = 0;
    uint32_t ids[most_batches_in_turn][disk_batch_size]{};

    size_t batches = 0;
    double seconds = 0;
    Usage usage;
    uint64_t hashes[most_batches_in_turn]{}; // Of the rows that each batch read.
    bool warmed_up = false;
    size_t peak_resident_bytes = 0;
};

namespace {

constexpr size_t batch_floats = disk_batch_size * disk_dim;

std::shared_ptr<Mailbox> map_mailbox() {
    void *memory =
        mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        throw std::bad_alloc();
    }
    return {new (memory) Mailbox, [](Mailbox *mailbox) { munmap(mailbox, sizeof(Mailbox)); }};
}

uint64_t hash_rows(const std::vector<float> &rows) {
    return XXH3_64bits(rows.data(), rows.size() * sizeof(float));
}

void add(float amount, float *values, size_t count) {
    std::for_each(values, values + count, [amount](float &value) { value += amount; });
}

Usage usage_since(const Usage &start) {
    constexpr double block_bytes = 512;
    rusage now{};
    getrusage(RUSAGE_SELF, &now);
    const double cpu_seconds =
        static_cast<double>(now.ru_utime.tv_sec + now.ru_stime.tv_sec) +
        static_cast<double>(now.ru_utime.tv_usec + now.ru_stime.tv_usec) / 1e6;
    return {cpu_seconds - start.cpu_seconds,
            static_cast<double>(now.ru_inblock) * block_bytes - start.bytes_read,
            static_cast<double>(now.ru_oublock) * block_bytes - start.bytes_written};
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
    const Stopwatch turn;
    size_t batch = 0;
    for (bool more = true; more; batch++) {
        keys.swap(next);
        store.get(keys, rows.data());
        more = batch + 1 < most_batches_in_turn && turn.seconds() < mailbox.seconds_allowed;
        if (more) {
            load_next(batch + 1);
            store.announce(next);
        }
        mailbox.hashes[batch] = hash_rows(rows);
        add(row_quantum, rows.data(), rows.size());
        store.put(keys, rows.data());
    }
    mailbox.seconds = turn.seconds();
    mailbox.usage = usage_since(before);
    mailbox.batches = batch;
}

[[noreturn]] void serve(const Runner::Open &open, Mailbox &mailbox) {
    // The harness's arrays are resident from the start, so they are part of any peak.
    std::vector<float> rows(batch_floats);
    std::fill_n(&mailbox.ids[0][0], sizeof mailbox.ids / sizeof(uint32_t), 0);
    const std::unique_ptr<Store> store = open();
    for (;;) {
        mailbox.busy = false;
        while (!mailbox.busy) {
            raise(SIGSTOP);
        }
        run_turn(*store, mailbox, rows);
        mailbox.warmed_up = store->warmed_up();
        mailbox.peak_resident_bytes = peak_resident_bytes();
    }
}

// A terminal's job control can stop and resume the child too, so only `busy` says that it is done.
void wait_until_idle(Process &process, const Mailbox &mailbox) {
    for (process.wait_until_stopped(); mailbox.busy; process.wait_until_stopped()) {
        process.resume();
    }
}

} // namespace

Runner::Runner(const std::string &name, const Open &open, size_t rows, Distribution distribution)
    : name_(name), rows_(rows), distribution_(distribution), mailbox_(map_mailbox()),
      process_(name, [&] { serve(open, *mailbox_); }), changes_(make_huge_array<uint32_t>(rows)) {
    wait_until_idle(process_, *mailbox_);
}

void Runner::warm_up(double turn_seconds) {
    constexpr size_t most_passes = 50;
    while (!mailbox_->warmed_up) {
        if (batches_done_ * disk_batch_size > most_passes * rows_) {
            throw std::runtime_error(
                absl::StrFormat("%s is not warm after %d batches", name_, batches_done_));
        }
        take_turn(turn_seconds);
    }
}

Turn Runner::take_turn(double seconds) {
    for (size_t batch = 0; batch < most_batches_in_turn; batch++) {
        draw_ids(distribution_, rows_, batches_done_ + batch, absl::MakeSpan(mailbox_->ids[batch]));
    }
    mailbox_->seconds_allowed = seconds;
    mailbox_->busy = true;
    process_.resume();
    wait_until_idle(process_, *mailbox_);
    verify_turn();
    return {static_cast<double>(mailbox_->batches * disk_batch_size), mailbox_->seconds,
            mailbox_->usage};
}

// A row is its first row plus one quantum for each earlier batch that held its key.
void Runner::verify_turn() {
    std::vector<float> rows(batch_floats);
    std::vector<uint32_t> before(disk_batch_size);
    for (size_t batch = 0; batch < mailbox_->batches; batch++, batches_done_++) {
        const uint32_t *ids = mailbox_->ids[batch];
        for (size_t i = 0; i < disk_batch_size; i++) {
            before[i] = changes_[ids[i]];
            write_first_row(ids[i], disk_dim, &rows[i * disk_dim]);
            add(static_cast<float>(before[i]) * row_quantum, &rows[i * disk_dim], disk_dim);
        }
        if (hash_rows(rows) != mailbox_->hashes[batch]) {
            throw std::runtime_error(
                absl::StrFormat("%s read a wrong row in batch %d", name_, batches_done_));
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
