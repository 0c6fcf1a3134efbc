// Child processes, and the folder that they write in.
#ifndef BENCH_DISK_PROCESS_H
#define BENCH_DISK_PROCESS_H

#include <sys/types.h>

#include <filesystem>
#include <functional>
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

    // Returns when the child has stopped itself. Throws if it ends instead.
    void wait_until_stopped();
    void resume() const;
    // Waits for the child to end, and tells whether it succeeded.
    [[nodiscard]] bool succeeded();

  private:
    int wait(int flags);

    std::string name_;
    pid_t pid_;
};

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
