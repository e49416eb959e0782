#pragma once

#include <list>

#include "components/tl/mlx5/board.h"
#include "components/tl/mlx5/unmappings.h"

namespace stretto::mlx5 {

// One rank's registered buffers. Registering takes a system call, so they are kept for later calls
// until their pages are unmapped. Where that cannot be known, none is kept.
class Registrations : Pinned {
  struct Entry;

 public:
  // Keeps a buffer registered.
  class Lease {
   public:
    Lease() = default;
    Lease(Lease&& other) noexcept { *this = std::move(other); }
    Lease& operator=(Lease&& other) noexcept {
      std::swap(entry_, other.entry_);
      std::swap(buffer_, other.buffer_);
      return *this;
    }
    ~Lease();

    explicit operator bool() const { return entry_ != nullptr; }
    const Registered& buffer() const { return buffer_; }

   private:
    friend class Registrations;

    Entry* entry_ = nullptr;
    Registered buffer_;
  };

  Registrations(const Domain& domain, std::size_t capacity);

  // `keep` is for host memory only: nothing reports that GPU memory was freed.
  Lease lease(ConstBytes range, unsigned access, bool keep);

  // Takes every buffer away from the NIC, leased or not. No lease may be asked for afterwards.
  void revoke() noexcept;

 private:
  struct Entry {
    Owned<ibv_mr> region;
    Unmappings::Range range;
    unsigned access;
    std::uint64_t serial;
    bool reusable;
    std::size_t leases = 0;
  };

  void forget_unmapped();
  void trim(std::size_t keep);

  const Domain& domain_;
  std::size_t capacity_;
  std::optional<Unmappings> unmappings_;
  std::list<Entry> entries_;  // The most recently used first.
  std::uint64_t serial_ = 0;
};

}  // namespace stretto::mlx5
