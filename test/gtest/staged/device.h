// The GPU that these tests run on: a real one where there is one, and otherwise a simulated one.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "base/types.h"

namespace stretto::test {

// One process's device, with one stream. What it allocates lasts as long as the process.
class Device : NonMovable {
 public:
  virtual ~Device() = default;

  // The transport that serves its memory inside a node.
  virtual std::string_view transport() const = 0;
  virtual void* stream() = 0;

  virtual std::byte* allocate(std::size_t bytes) = 0;
  virtual std::byte* allocate_pinned(std::size_t bytes) = 0;

  // These two are in the order of the stream.
  virtual void copy(Bytes to, ConstBytes from) = 0;
  virtual void enqueue(std::function<void()> work) = 0;
  // Waits for the stream as a program does that frees memory, which may keep other threads out of
  // the driver meanwhile.
  virtual void synchronize() = 0;

  virtual void begin_capture() = 0;
  // Returns how many operations were captured.
  virtual std::size_t end_capture() = 0;

  bool allocates_managed = false;  // Only a real GPU can.
};

// Null where no GPU is usable.
std::unique_ptr<Device> open_cuda_device(Rank rank);
// Registers its components, so call it before opening the library. The CPU faults on its memory.
std::unique_ptr<Device> open_simulated_device();

}  // namespace stretto::test
