// Peer-visible memory: the allocator behind stretto_mem_alloc.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/descriptor.h"
#include "memory/kind.h"

namespace stretto {

// Memory that another process can map through `file`. It lives as long as its heap, so a peer's
// mapping of it never goes stale.
struct STRETTO_EXPORT Slab : Pinned {
  virtual ~Slab() = default;

  // Hands the pages of a freed range back to the system, where this kind of memory can.
  virtual void discard(Bytes /*range*/) {}

  Bytes bytes;
  Descriptor file;
  MemoryKind kind = MemoryKind::host;
  int device = 0;
};

// Makes slabs of one kind of memory.
class STRETTO_EXPORT SlabSource {
 public:
  virtual ~SlabSource() = default;

  // The device on which the calling thread allocates.
  virtual int current_device() { return 0; }
  virtual std::unique_ptr<Slab> make_slab(std::size_t least_bytes) = 0;
};

SlabSource& host_slab_source();

// A place in a heap, in a form that means the same to its peers.
struct HeapAddress {
  std::uint32_t slab;
  std::uint64_t offset;
};

class STRETTO_EXPORT Heap : Pinned {
 public:
  static constexpr std::size_t alignment = 256;

  std::byte* allocate(SlabSource& source, MemoryKind kind, std::size_t bytes);
  void free(void* pointer);
  // The allocation around `place`, if there is one, may still be written by a peer. Once it is
  // freed it is never handed out again.
  void retire(const void* place);

  // Where `range` lies, if all of it is inside one slab.
  std::optional<HeapAddress> locate(ConstBytes range) const;

  // Slabs are only ever added, so their numbers hold.
  std::size_t slab_count() const { return arenas_.size(); }
  const Slab& slab(std::size_t number) const { return *arenas_[number].slab; }

 private:
  using Ranges = std::map<std::size_t, std::size_t>;  // Offset to length.

  struct Arena {
    std::byte* take(std::size_t bytes);
    void give_back(std::size_t offset);

    std::unique_ptr<Slab> slab;
    Ranges unused;
    Ranges used;
    Ranges retired;  // Of the used.
  };

  std::vector<Arena> arenas_;
};

}  // namespace stretto
