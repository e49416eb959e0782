// The GPU that these tests run on: a real one where there is one, and otherwise a simulated one.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "algorithms/harness/device_call.h"

namespace stretto::test {

// One process's device, with one stream. What it allocates lasts as long as the process. Its
// `synchronize` also frees memory, as a program may, which can keep other threads out of the driver
// meanwhile.
class Device : public DeviceMemory {
 public:
  // The transport that serves its memory inside a node.
  virtual std::string_view transport() const = 0;
  virtual void* stream() = 0;

  // Where the NIC model, which reads the process's memory, finds this memory of the device. Null
  // for a real GPU's.
  virtual std::byte* host_alias_of(const std::byte* /*memory*/) { return nullptr; }

  // All that it has ever pinned. Nullopt for a real GPU.
  virtual std::optional<std::size_t> bytes_pinned_by_library() { return std::nullopt; }

  // In the order of the stream.
  virtual void enqueue(std::function<void()> work) = 0;

  virtual void begin_capture() = 0;
  // Returns how many operations were captured.
  virtual std::size_t end_capture() = 0;

  bool allocates_managed = false;  // Only a real GPU can.
};

// A rank that sets it votes against the simulated device's transport.
inline constexpr const char* unshared_device_variable = "STRETTO_TEST_UNSHARED_DEVICE";

std::unique_ptr<Device> open_cuda_device(Rank rank);
// Registers its components, so call it before opening the library. The CPU faults on its memory.
std::unique_ptr<Device> open_simulated_device();

}  // namespace stretto::test
