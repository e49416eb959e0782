// The device interface of a proxy thread.
#pragma once

#include <memory>
#include <string>

#include "base/descriptor.h"
#include "memory/kind.h"

namespace stretto::proxy {

// An asynchronous copy engine. Its copies make progress even while the device's threads spin.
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
  // The number of completed batches. They complete in the order in which they started.
  virtual std::uint64_t ended() = 0;
};

// The processor whose threads a proxy serves: a GPU, or the CPU itself. It owns the memory that it
// returns. Its copy queues must be destroyed before it is.
class STRETTO_EXPORT Device : NonMovable {
 public:
  virtual ~Device() = default;

  virtual MemoryKind kind() const = 0;
  // Such as "0000:1b:00.0", or empty for the CPU.
  virtual std::string pci_address() const = 0;

  // The device's own kind, or `host`. Fails for memory that the device cannot use.
  virtual MemoryKind classify(ConstBytes region) const = 0;
  // Allocates device memory, initialized with `contents`.
  virtual std::byte* allocate(ConstBytes contents) = 0;
  // Overwrites memory from `allocate`, while none of the device's threads uses it.
  virtual void write(std::byte* memory, ConstBytes contents) = 0;
  // Pins host memory, which must outlive the device, and returns its device address.
  virtual std::byte* pin(Bytes host) = 0;
  // Maps the slab of another process.
  virtual std::byte* map(const Descriptor& slab, std::size_t bytes) = 0;

  virtual std::unique_ptr<CopyQueue> open_queue() = 0;

  // Attaches the calling thread to this device permanently. Only such a thread may use a queue.
  virtual void attach_thread() {}
  // Whether `flush_rdma_writes` can keep its promise. Otherwise no NIC may write to device memory.
  virtual bool orders_rdma_writes() const { return true; }
  // Makes a NIC's completed writes to device memory visible to any of the device's threads that
  // acquires a later store to host memory.
  virtual void flush_rdma_writes() {}
};

STRETTO_EXPORT std::unique_ptr<Device> open_host_device();

}  // namespace stretto::proxy
