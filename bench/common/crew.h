// Threads that share the pieces of one batch, for peers that wait for the disk a read at a time.
#ifndef BENCH_COMMON_CREW_H
#define BENCH_COMMON_CREW_H

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace bench {

class Crew {
  public:
    // The caller of `run` is one of them.
    explicit Crew(size_t threads) {
        while (helpers_.size() + 1 < threads) {
            helpers_.emplace_back([this] { help(); });
        }
    }
    Crew(const Crew &) = delete;
    Crew &operator=(const Crew &) = delete;

    ~Crew() {
        std::unique_lock lock(mutex_);
        closing_ = true;
        lock.unlock();
        has_work_.notify_all();
        for (std::thread &helper : helpers_) {
            helper.join();
        }
    }

    [[nodiscard]] size_t size() const {
        return helpers_.size() + 1;
    }

    // Calls `work` with each number below `pieces`. If that throws, the process ends.
    void run(size_t pieces, const std::function<void(size_t)> &work) {
        std::unique_lock lock(mutex_);
        work_ = &work;
        untaken_ = unfinished_ = pieces;
        take_pieces(lock);
        finished_.wait(lock, [this] { return unfinished_ == 0; });
    }

  private:
    // Each thread wakes the next, so no more wake than find work.
    void take_pieces(std::unique_lock<std::mutex> &lock) {
        while (untaken_ > 0) {
            const size_t piece = --untaken_;
            lock.unlock();
            if (piece > 0) {
                has_work_.notify_one();
            }
            (*work_)(piece);
            lock.lock();
            if (--unfinished_ == 0) {
                finished_.notify_one();
            }
        }
    }

    void help() {
        for (std::unique_lock lock(mutex_); !closing_;) {
            take_pieces(lock);
            has_work_.wait(lock, [this] { return untaken_ > 0 || closing_; });
        }
    }

    std::mutex mutex_;
    std::condition_variable has_work_;
    std::condition_variable finished_;
    const std::function<void(size_t)> *work_ = nullptr;
    size_t untaken_ = 0;
    size_t unfinished_ = 0;
    bool closing_ = false;
    std::vector<std::thread> helpers_;
};

} // namespace bench

#endif
