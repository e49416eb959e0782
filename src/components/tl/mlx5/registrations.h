#pragma once

#include <list>
#include <memory>
#include <vector>

#include "components/tl/mlx5/board.h"
#include "components/tl/mlx5/unmappings.h"

namespace stretto::mlx5 {

class Registrations;

// The ranges that the caller has mapped in one context. Each team has a protection domain of its
// own, so it registers a range at its first use.
class MappedRanges : NonMovable {
 public:
  // The range counts as mapped until the result is dropped.
  std::shared_ptr<void> add(ConstBytes range);

 private:
  friend class Registrations;

  std::list<ConstBytes> ranges_;
  std::vector<Registrations*> users_;
};

// One rank's registered buffers. Registering takes a system call, so they are kept for later calls
// until their pages are unmapped. Where that cannot be known, only mapped ranges are kept.
class Registrations : NonMovable {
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

  Registrations(const Domain& domain, std::size_t capacity, MappedRanges& mapped);
  ~Registrations() { std::erase(mapped_.users_, this); }

  // `keep` is for host memory only: nothing reports that GPU memory was freed.
  Lease lease(ConstBytes range, unsigned access, bool keep);

  // Takes every buffer away from the NIC, leased or not. No lease may be asked for afterwards.
  void revoke() noexcept;

 private:
  friend class MappedRanges;

  struct Entry {
    Owned<ibv_mr> region;
    Unmappings::Range range;
    unsigned access;
    std::uint64_t serial;
    bool reusable;
    const ConstBytes* mapping = nullptr;
    std::size_t leases = 0;
  };

  bool add_mapped_around(ConstBytes range);
  void forget(const ConstBytes& mapping);
  void forget_unmapped();
  void trim();

  const Domain& domain_;
  std::size_t capacity_;
  MappedRanges& mapped_;
  std::optional<Unmappings> unmappings_;
  std::list<Entry> entries_;  // The most recently used first.
  std::uint64_t serial_ = 0;
};

}  // namespace stretto::mlx5
