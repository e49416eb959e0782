// The part of libnvidia-ml.so.1 that describes links, with the numbers of nvml.h.
#include <algorithm>
#include <string>

#include "links/machine.h"

using stand_in::machine;
using stand_in::Path;

namespace {

enum Result : std::uint8_t {
  success,
  uninitialized,
  invalid_argument,
  not_found = 6,
  no_driver = 9
};
enum Capability : std::uint8_t { reads, writes, nvlink, atomics };
enum Status : std::uint8_t { ok, not_supported = 5 };

constexpr std::array<int, stand_in::gpus> handles{0, 1, 2, 3, 4, 5, 6, 7};
int starts = 0;

}  // namespace

int stand_in::nvml_starts_so_far() { return starts; }

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

int nvmlInit_v2() {
  starts += machine().nvml_starts ? 1 : 0;
  return machine().nvml_starts ? success : no_driver;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, const int** handle) {
  if (starts == 0) {
    return uninitialized;
  }
  for (const int& gpu : handles) {
    if (uuid == stand_in::uuid_text_start + std::to_string(gpu) &&
        (!machine().is_confined || std::ranges::count(machine().visible, gpu) != 0)) {
      *handle = &gpu;
      return success;
    }
  }
  return not_found;
}

int nvmlDeviceGetP2PStatus(const int* from, const int* to, int capability, int* status) {
  if (from == nullptr || to == nullptr || capability > atomics) {
    return invalid_argument;
  }
  const Path least = capability == reads || capability == writes ? Path::pcie : Path::nvlink;
  *status = machine().path(*from, *to) >= least ? ok : not_supported;
  return success;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
