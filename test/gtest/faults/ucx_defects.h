// UCX 1.13 can fail assertions of its own when a TCP peer dies, and Debian builds it with them on.
// docs/networks.md lists them.
#pragma once

#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <span>
#include <string_view>

#include "launch/member.h"

namespace stretto::test {

// Asks the UCX that tl/ucp has found, which need not be the one that it was built with.
inline bool ucx_is_older_than(unsigned major, unsigned minor) {
  ucc_lib_config_h config = nullptr;
  launch::check(ucc_lib_config_read(nullptr, nullptr, &config), "loading the components");
  ucc_lib_config_release(config);
  void* ucx = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
  if (ucx == nullptr) {
    return false;
  }
  using GetVersion = void(unsigned*, unsigned*, unsigned*);
  std::array<unsigned, 3> version{};
  reinterpret_cast<GetVersion*>(dlsym(ucx, "ucp_get_version"))(version.data(), &version[1],
                                                               &version[2]);
  return version < std::array{major, minor, 0U};
}

// Returns whether this process has such a UCX. If so, it keeps UCX from sending without a copy, and
// sets `aborted` should an assertion end the process all the same.
inline bool spare_fragile_ucx(std::atomic<bool>& aborted) {
  if (!ucx_is_older_than(1, 14)) {
    return false;
  }
  setenv("UCX_ZCOPY_THRESH", "inf", 0);
  static std::atomic<bool>* noted = nullptr;
  noted = &aborted;
  std::signal(SIGABRT, [](int) {
    std::array<void*, 16> callers{};
    for (const void* caller : std::span(callers).first(backtrace(callers.data(), callers.size()))) {
      if (Dl_info symbol{}; dladdr(caller, &symbol) != 0 && symbol.dli_sname != nullptr &&
                            std::string_view(symbol.dli_sname).starts_with("ucs_fatal_error")) {
        *noted = true;
      }
    }
  });
  return true;
}

}  // namespace stretto::test
