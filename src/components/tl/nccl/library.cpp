#include "components/tl/nccl/library.h"

#include <dlfcn.h>

#include <mutex>
#include <optional>

namespace stretto::nccl {
namespace {

// Communicator::abort relies on how this release and later ones abort inside a group.
constexpr int oldest_version = 22600;

std::optional<Library> opened;

}  // namespace

void* Library::address_of(const char* symbol) const {
  void* address = dlsym(file_, symbol);
  if (address == nullptr) {
    fail(UCC_ERR_NOT_SUPPORTED, "libnccl.so.2 lacks {}", symbol);
  }
  return address;
}

// A failure is not remembered, since the program may load NCCL before its next context.
bool open_library() {
  static std::mutex mutex;
  const std::lock_guard held(mutex);
  if (opened) {
    return true;
  }
  void* file = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_LOCAL);
  if (file == nullptr) {
    return false;
  }
  const Library found(file);
  int version = 0;
  found.get_version(&version);
  if (version < oldest_version) {
    fail(UCC_ERR_NOT_SUPPORTED, "libnccl.so.2 has version code {}, and 2.26 or later is needed",
         version);
  }
  opened = found;
  return true;
}

const Library& library() { return *opened; }

Error error_of(Result result, std::string_view action) {
  const bool is_misuse = result == Result::invalid_argument || result == Result::invalid_usage;
  const std::string_view detail = library().last_error(nullptr);
  return {is_misuse ? UCC_ERR_INVALID_PARAM : UCC_ERR_IO_ERROR,
          fmt::format("{}: {}{}{}", action, library().error_string(result),
                      detail.empty() ? "" : ". NCCL's last warning: ", detail)};
}

void check(Result result, std::string_view action) {
  if (result != Result::success && result != Result::in_progress) [[unlikely]] {
    throw error_of(result, action);
  }
}

}  // namespace stretto::nccl
