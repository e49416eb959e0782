// The stand-in for the GPU's driver and for nvidia_peermem, which lets the NIC model register a
// device's memory.
#pragma once

#include <deque>
#include <mutex>

#include "component/rdma_memory.h"
#include "staged/device.h"

namespace stretto::test {

// Shows the module as loaded in the sysfs of the running model.
void load_peer_memory_driver();
// Lets the library ask about a PeerMemory's buffers. Call it before opening the library.
void register_peer_memory_component();

// One process's device buffers that the model can register. The model cannot reach a real GPU's
// memory, so there they are pinned memory, which a call must declare as the GPU's.
class PeerMemory final : public DeviceMemory {
 public:
  explicit PeerMemory(Device& device);
  ~PeerMemory() override;

  std::byte* allocate(std::size_t bytes) override;
  std::byte* allocate_pinned(std::size_t bytes) override { return device_.allocate_pinned(bytes); }
  void copy(Bytes to, ConstBytes from) override;
  void synchronize() override { device_.synchronize(); }

  // After each of these, `allocate` returns the earlier addresses again, from the first on. They
  // keep their ids after `rewind`, as in a caching allocator.
  void rewind() { next_ = 0; }
  void free_all();

  std::optional<RdmaMemory::Allocation> allocation_at(const void* pointer);
  Descriptor export_dma_buf(ConstBytes pages);
  // The address that the model is to register for `address`.
  void* pin(void* address);

  unsigned registrations = 0;  // Of these buffers, in either way.
  bool has_dma_buf = true;
  bool has_ids = true;  // Unlike a memory pool.

 private:
  struct Buffer {
    Bytes bytes;
    std::uint64_t id;  // Zero once it is freed.
  };

  void* alias_of(const void* address) const;

  Device& device_;
  std::mutex mutex_;  // The library's progress thread asks too.
  std::deque<Buffer> buffers_;
  std::size_t next_ = 0;
  std::uint64_t last_id_ = 0;
};

}  // namespace stretto::test
