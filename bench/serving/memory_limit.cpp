#include "serving/memory_limit.h"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <system_error>

namespace bench {
namespace {

// This process's group in the hierarchy with these controllers; empty if there is none.
std::string own_group(const std::string &controllers) {
    std::ifstream groups("/proc/self/cgroup");
    const std::string mark = ":" + controllers + ":";
    for (std::string line; std::getline(groups, line);) {
        if (const size_t at = line.find(mark); at != std::string::npos) {
            return line.substr(at + mark.size());
        }
    }
    return {};
}

bool write_number(const std::string &path, size_t number) {
    return static_cast<bool>(std::ofstream(path) << number << std::flush);
}

} // namespace

MemoryLimit::MemoryLimit(size_t bytes) {
    const std::string name = "/stepwell-bench-" + std::to_string(getpid());
    std::string own = own_group("memory");
    unified_ = own.empty();
    if (unified_) {
        // Here a group that holds processes cannot limit groups below it, so this one is a sibling.
        own = own_group("");
        folder_ = "/sys/fs/cgroup" + own.substr(0, own.rfind('/')) + name;
    } else {
        folder_ = "/sys/fs/cgroup/memory" + own + name;
    }
    if (mkdir(folder_.c_str(), 0755) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot make a control group");
    }
    if (!write_number(folder_ + (unified_ ? "/memory.max" : "/memory.limit_in_bytes"), bytes)) {
        const int error = errno;
        rmdir(folder_.c_str());
        throw std::system_error(error, std::generic_category(),
                                "cannot limit a control group's memory");
    }
}

MemoryLimit::~MemoryLimit() {
    rmdir(folder_.c_str());
}

void MemoryLimit::enter() const {
    if (!write_number(folder_ + "/cgroup.procs", static_cast<size_t>(getpid()))) {
        throw std::system_error(errno, std::generic_category(), "cannot enter a control group");
    }
}

size_t MemoryLimit::used_bytes() const {
    size_t bytes = 0;
    if (!(std::ifstream(folder_ + (unified_ ? "/memory.current" : "/memory.usage_in_bytes")) >>
          bytes)) {
        throw std::system_error(errno, std::generic_category(), "cannot read a control group");
    }
    return bytes;
}

} // namespace bench
