#pragma once

#include <list>
#include <memory>
#include <vector>

#include "components/tl/mlx5/control_block.h"
#include "components/tl/mlx5/gpudirect.h"
#include "components/tl/mlx5/unmap_events.h"

namespace stretto::mlx5 {

class RegistrationCache;

// What the registration caches of one context know of the caller's memory. Each team has a
// protection domain of its own, so each registers a range when it first uses the range.
class CallerMemory : NonMovable {
 public:
  explicit CallerMemory(const Context& context) : gpu_(context) {}

  // Adds a range of ucc_mem_map. Returns a token whose destruction removes the range.
  std::shared_ptr<void> add_mapping(ConstBytes range);
  // Deregisters GPU memory that has been freed, which would otherwise stay on the device. Nothing
  // reports that, so this asks the GPU's driver about each cached registration.
  void forget_freed_gpu_memory();

 private:
  friend class RegistrationCache;

  GpuDirect gpu_;
  std::list<ConstBytes> mappings_;
  std::vector<RegistrationCache*> users_;
};

// One rank's cache of memory registrations. Registering takes a system call, so entries stay until
// their pages are unmapped or their GPU allocation is freed. Without unmap events, the only host
// memory that is kept is what the user mapped.
class RegistrationCache : NonMovable {
  struct Entry;

 public:
  // A counted reference that keeps a buffer registered.
  class Reference {
   public:
    Reference() = default;
    Reference(Reference&& other) noexcept { *this = std::move(other); }
    Reference& operator=(Reference&& other) noexcept {
      std::swap(entry_, other.entry_);
      std::swap(buffer_, other.buffer_);
      return *this;
    }
    ~Reference();

    explicit operator bool() const { return entry_ != nullptr; }
    const RegisteredBuffer& buffer() const { return buffer_; }

   private:
    friend class RegistrationCache;

    Entry* entry_ = nullptr;
    RegisteredBuffer buffer_;
  };

  RegistrationCache(const ProtectionDomain& pd, std::size_t capacity, CallerMemory& memory);
  ~RegistrationCache() { std::erase(memory_.users_, this); }

  // For host memory. `keep` caches the registration.
  Reference acquire(ConstBytes range, unsigned access, bool keep);
  // For a buffer of a GPU call. It is cached by its allocation's id, since addresses are reused.
  Reference acquire_on_gpu(ConstBytes range, unsigned access);

  // Deregisters every buffer, referenced or not. From then on `acquire` fails.
  void revoke() noexcept;

 private:
  friend class CallerMemory;

  struct Entry {
    ConstBytes range;
    unsigned access;
    bool reusable;
    bool is_on_gpu = false;
    std::uint64_t allocation_id = 0;  // Set for GPU memory that is cached.
    const ConstBytes* mapping = nullptr;
    Owned<ibv_mr> region;
    std::uint64_t serial = 0;
    std::size_t references = 0;
  };

  // Finds an entry that covers `range`, or else adds `wanted`.
  Reference find_or_add(ConstBytes range, Entry wanted);
  void add(Entry& entry);
  void add_with_room(Entry& entry);
  bool add_mapped_around(ConstBytes range, bool is_on_gpu);
  void forget(const ConstBytes& mapping);
  void forget_unmapped();
  void forget_freed();
  void trim();

  const ProtectionDomain& pd_;
  std::size_t capacity_;
  CallerMemory& memory_;
  std::optional<UnmapEvents> unmap_events_;
  std::list<Entry> entries_;  // The most recently used first.
  std::uint64_t serial_ = 0;  // The latest RegisteredBuffer::serial assigned.
  bool is_revoked_ = false;   // The protection domain may be gone.
};

}  // namespace stretto::mlx5
