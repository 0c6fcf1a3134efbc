#include "disk/process.h"

#include <malloc.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <system_error>

namespace bench {
namespace {

volatile std::sig_atomic_t interrupted = 0;

void on_interrupt(void (*handler)(int)) {
    struct sigaction action {};
    action.sa_handler = handler;
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
}

[[noreturn]] void be_child(const std::string &name, const std::function<void()> &work) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    on_interrupt(SIG_DFL);
    try {
        work();
    } catch (const std::exception &error) {
        std::fprintf(stderr, "%s: %s\n", name.c_str(), error.what());
        _exit(1);
    }
    _exit(0);
}

pid_t fork_lean() {
    // Heap that the parent has freed but kept would count as the child's resident memory.
    malloc_trim(0);
    const pid_t pid = fork();
    if (pid < 0) {
        throw std::system_error(errno, std::generic_category(), "cannot fork");
    }
    return pid;
}

} // namespace

Process::Process(std::string name, const std::function<void()> &work)
    : name_(std::move(name)), pid_(fork_lean()) {
    if (pid_ == 0) {
        be_child(name_, work);
    }
}

Process::~Process() {
    if (pid_ != 0) {
        kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
    }
}

int Process::wait(int flags) {
    int status = 0;
    while (interrupted == 0) {
        if (waitpid(pid_, &status, flags) == pid_) {
            pid_ = WIFSTOPPED(status) ? pid_ : 0;
            return status;
        }
        if (errno != EINTR) {
            throw std::system_error(errno, std::generic_category(), "cannot wait for " + name_);
        }
    }
    throw std::runtime_error("interrupted");
}

void Process::wait_until_stopped() {
    const int status = wait(WUNTRACED);
    if (!WIFSTOPPED(status)) {
        throw std::runtime_error(name_ + " failed" +
                                 (WIFSIGNALED(status)
                                      ? std::string(": ") + strsignal(WTERMSIG(status))
                                      : std::string()));
    }
}

// A terminal's job control can stop and resume the child too, so only `busy` says that it is done.
void Process::wait_until_idle(const std::atomic<bool> &busy) {
    for (wait_until_stopped(); busy; wait_until_stopped()) {
        kill(pid_, SIGCONT);
    }
}

void Process::give_turn(std::atomic<bool> &busy) {
    busy = true;
    kill(pid_, SIGCONT);
    wait_until_idle(busy);
}

bool Process::succeeded() {
    return wait(0) == 0;
}

void wait_for_turn(std::atomic<bool> &busy) {
    busy = false;
    while (!busy) {
        raise(SIGSTOP);
    }
}

ScratchFolder::ScratchFolder(const std::filesystem::path &parent) {
    std::string path = std::filesystem::absolute(parent) / "stepwell-bench-XXXXXX";
    if (mkdtemp(path.data()) == nullptr) {
        throw std::system_error(errno, std::generic_category(),
                                "cannot make a folder in " + parent.string());
    }
    path_ = path;
    on_interrupt([](int) { interrupted = 1; });
}

ScratchFolder::~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
    on_interrupt(SIG_DFL);
}

const std::filesystem::path &ScratchFolder::path() const {
    return path_;
}

} // namespace bench
