// What a proxy needs of the processor whose threads it serves: a GPU, or the CPU itself.
#pragma once

#include <memory>
#include <string>

#include "base/descriptor.h"
#include "memory/kind.h"

namespace stretto::proxy {

// Copies that run beside the device's threads, however long those spin.
class STRETTO_EXPORT CopyQueue : NonMovable {
 public:
  virtual ~CopyQueue() = default;

  struct Copy {
    std::byte* to;
    const std::byte* from;
    std::size_t bytes;
  };

  // Starts a batch, whose copies may run in any order.
  virtual void start(std::span<const Copy> batch) = 0;
  // How many batches have ended. They end in the order of their starts.
  virtual std::uint64_t ended() = 0;
};

// It owns what it hands out, other than queues, which must go first.
class STRETTO_EXPORT Device : NonMovable {
 public:
  virtual ~Device() = default;

  virtual MemoryKind kind() const = 0;
  // Such as "0000:1b:00.0", or empty for the CPU.
  virtual std::string pci_address() const = 0;

  // The device's own kind, or `host`. Fails for memory that it cannot use.
  virtual MemoryKind classify(ConstBytes region) const = 0;
  // Memory of the device that starts as a copy of `contents`.
  virtual std::byte* allocate(ConstBytes contents) = 0;
  // Lets the device and its queues use host memory, which must outlive it. Returns their address.
  virtual std::byte* pin(Bytes host) = 0;
  // Maps the slab of another process.
  virtual std::byte* map(const Descriptor& slab, std::size_t bytes) = 0;

  virtual std::unique_ptr<CopyQueue> open_queue() = 0;

  // Gives the calling thread to this device for good. Only such a thread may use a queue.
  virtual void adopt_thread() {}
  // Makes what a network adapter has written to the device's memory visible to its threads.
  virtual void show_network_writes() {}
};

STRETTO_EXPORT std::unique_ptr<Device> open_host_device();

}  // namespace stretto::proxy
