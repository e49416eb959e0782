#include "base/process.h"

#include <sys/random.h>
#include <sys/utsname.h>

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

}  // namespace stretto
