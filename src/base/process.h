// Facts about processes that come from the system.
#pragma once

#include <sys/types.h>

#include <string>

#include "base/descriptor.h"

namespace stretto {

std::string host_name();

// A number that no other process draws, a forked one included.
STRETTO_EXPORT std::uint64_t random_id();

// Whether another process of this node has ended, even if its parent has not collected it yet.
STRETTO_EXPORT bool has_exited(pid_t process);

// Whether all of it is in this process's address space, with whatever access.
bool is_mapped(ConstBytes range);
// Whether the address is, but the CPU may not read there.
STRETTO_EXPORT bool is_only_reserved(const void* address);

// Watches one process of this node for its exit.
// Unlike `has_exited`, it is not misled when the process id is reused.
class ProcessWatch {
 public:
  explicit ProcessWatch(pid_t process) : process_(process) {}

  bool has_exited();

 private:
  pid_t process_;
  Descriptor handle_;
};

}  // namespace stretto
