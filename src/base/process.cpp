#include "base/process.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/uio.h>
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

// An asynchronous msync does nothing, except to fail if a page is not mapped.
bool is_mapped(ConstBytes range) {
  const std::size_t skew = reinterpret_cast<std::uintptr_t>(range.data()) % getpagesize();
  return msync(const_cast<std::byte*>(range.data()) - skew, skew + range.size(), MS_ASYNC) == 0;
}

bool is_inaccessible_mapping(const void* address) {
  std::byte copy{};
  const iovec to{&copy, 1};
  const iovec from{const_cast<void*>(address), 1};
  return is_mapped({static_cast<const std::byte*>(address), 1}) &&
         process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 && errno == EFAULT;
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
