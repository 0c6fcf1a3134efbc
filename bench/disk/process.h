// Child processes, and the folder that they write in.
#ifndef BENCH_DISK_PROCESS_H
#define BENCH_DISK_PROCESS_H

#include <sys/mman.h>
#include <sys/types.h>

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <new>
#include <string>

namespace bench {

// A forked child, which is killed with its owner. The caller must have no other threads.
class Process {
  public:
    // The child runs `work`. If that throws, it prints the reason and fails.
    Process(std::string name, const std::function<void()> &work);
    Process(const Process &) = delete;
    Process &operator=(const Process &) = delete;
    ~Process();

    // Both return when the child has stopped in wait_for_turn, and throw if it ends instead.
    void wait_until_idle(const std::atomic<bool> &busy);
    void give_turn(std::atomic<bool> &busy);
    // Waits for the child to end, and tells whether it succeeded.
    [[nodiscard]] bool succeeded();

  private:
    int wait(int flags);
    void wait_until_stopped();

    std::string name_;
    pid_t pid_;
};

// For the child: clears `busy`, which is in shared memory, and stops until it is given a turn.
void wait_for_turn(std::atomic<bool> &busy);

// An object that this process and the children it forks afterwards all see.
template <typename T> std::shared_ptr<T> share_with_children() {
    void *memory =
        mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        throw std::bad_alloc();
    }
    return {new (memory) T, [](T *object) { munmap(object, sizeof(T)); }};
}

// A new folder that is removed with its contents. While it exists, SIGINT and SIGTERM make the next
// wait for a child throw, so that an interrupted run leaves no gigabytes behind.
class ScratchFolder {
  public:
    explicit ScratchFolder(const std::filesystem::path &parent);
    ScratchFolder(const ScratchFolder &) = delete;
    ScratchFolder &operator=(const ScratchFolder &) = delete;
    ~ScratchFolder();

    [[nodiscard]] const std::filesystem::path &path() const;

  private:
    std::filesystem::path path_;
};

} // namespace bench

#endif
