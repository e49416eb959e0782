#include "components/tl/cuda/runtime/nvml.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <span>

namespace stretto::gpu {
namespace {

// The part of NVML's C interface that is used here. Not every toolkit has nvml.h.
class Nvml {
 public:
  using Gpu = struct Opaque*;
  enum class Capability : std::uint8_t { read, write, nvlink, atomics };

  // Starting it can take a second, so it is never shut down.
  Nvml() : is_started_(init_ != nullptr && init_() == success) {}

  Gpu find(const cudaUUID_t& uuid) const {
    const auto digits = [&](std::size_t first, std::size_t count) {
      return fmt::join(std::span(reinterpret_cast<const std::uint8_t*>(uuid.bytes) + first, count),
                       "");
    };
    const std::string name = fmt::format("GPU-{:02x}-{:02x}-{:02x}-{:02x}-{:02x}", digits(0, 4),
                                         digits(4, 2), digits(6, 2), digits(8, 2), digits(10, 6));
    Gpu gpu = nullptr;
    return is_started_ && find_(name.c_str(), &gpu) == success ? gpu : nullptr;
  }

  std::optional<bool> has(Gpu from, Gpu to, Capability capability) const {
    constexpr int unknown = 6;
    int status = unknown;
    const int result = status_(from, to, static_cast<int>(capability), &status);
    return result == success && status != unknown ? std::optional(status == success) : std::nullopt;
  }

 private:
  static constexpr int success = 0;

  template <class Function>
  Function* symbol(const char* name) const {
    return library_ != nullptr ? reinterpret_cast<Function*>(dlsym(library_, name)) : nullptr;
  }

  void* library_ = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  int (*init_)() = symbol<int()>("nvmlInit_v2");
  int (*find_)(const char*, Gpu*) = symbol<int(const char*, Gpu*)>("nvmlDeviceGetHandleByUUID");
  int (*status_)(Gpu, Gpu, int, int*) = symbol<int(Gpu, Gpu, int, int*)>("nvmlDeviceGetP2PStatus");
  bool is_started_;
};

}  // namespace

std::optional<PeerPath> ask_nvml(const cudaUUID_t& from, const cudaUUID_t& to) {
  using enum Nvml::Capability;
  static const Nvml nvml;
  const Nvml::Gpu source = nvml.find(from);
  const Nvml::Gpu target = nvml.find(to);
  if (source == nullptr || target == nullptr) {
    return std::nullopt;
  }
  const std::optional<bool> reads = nvml.has(source, target, read);
  const std::optional<bool> writes = nvml.has(source, target, write);
  if (!reads || !writes) {
    return std::nullopt;
  }
  return PeerPath{*reads && *writes, nvml.has(source, target, nvlink) == true &&
                                         nvml.has(source, target, atomics) == true};
}

}  // namespace stretto::gpu
