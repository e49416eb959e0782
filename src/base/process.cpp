#include "base/process.h"

#include <poll.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>

#include "base/error.h"

namespace stretto {

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

std::uint64_t random_id() {
  std::uint64_t id = 0;
  if (getrandom(&id, sizeof id, 0) < 0) {
    fail_with_errno("drawing a random number");
  }
  return id;
}

namespace {

// Kernels before 5.3, which clusters still run, and some containers have no pidfd.
bool has_exited_by_id(pid_t process) {
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), status);
  return status.find(") Z ") != std::string::npos || (kill(process, 0) != 0 && errno == ESRCH);
}

}  // namespace

bool has_exited(pid_t process) { return ProcessWatch(process).has_exited(); }

bool ProcessWatch::has_exited() {
  if (!handle_) {
    const auto opened = static_cast<int>(syscall(SYS_pidfd_open, process_, 0));
    if (opened < 0) {
      return errno == ESRCH || has_exited_by_id(process_);
    }
    handle_ = Descriptor(opened, "watching a process");
  }
  pollfd watch{.fd = handle_.get(), .events = POLLIN};
  return poll(&watch, 1, 0) == 1;
}

}  // namespace stretto
