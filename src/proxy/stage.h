#pragma once

#include <cstring>

#include "core/courier.h"
#include "proxy/copier.h"
#include "proxy/site.h"

namespace stretto::proxy {

// The buffers and copies of one direction, for bytes that the network cannot take where they lie.
class Stage {
 public:
  static constexpr std::size_t buffers = 16;

  Stage(Site& site, const Courier& courier, Bytes memory)
      : site_(site), courier_(courier), buffer_bytes_(memory.size() / buffers) {
    for (std::size_t index = buffers; index > 0; --index) {
      unused_.push_back(memory.data() + (index - 1) * buffer_bytes_);
    }
    for (const Region& region : site.regions) {
      if (region.kind != MemoryKind::host && !copier_) {
        copier_.emplace(*site.device);
      }
    }
  }

  std::size_t buffer_bytes() const { return buffer_bytes_; }

  bool is_needless_for(Rank peer, std::uint32_t region, std::size_t bytes) const {
    return bytes >= Courier::long_contents && courier_.reaches(peer, site_.regions[region].kind);
  }

  bool has_buffer() const { return !unused_.empty(); }
  std::byte* take_buffer() {
    std::byte* const buffer = unused_.back();
    unused_.pop_back();
    return buffer;
  }
  void give_back(std::byte*& buffer) {
    if (buffer != nullptr) {
      unused_.push_back(std::exchange(buffer, nullptr));
    }
  }

  // Between a buffer and that region.
  void copy(std::uint32_t region, std::byte* to, const std::byte* from, std::size_t bytes) {
    if (site_.regions[region].kind == MemoryKind::host) {
      std::memcpy(to, from, bytes);
    } else {
      copier_->add(to, from, bytes);
    }
    site_.tallies.staged_bytes.add(bytes);
  }

  Copier::Ticket start_copies() {
    if (!copier_) {
      return 0;
    }
    copier_->start();
    return copier_->ticket();
  }
  bool poll() { return copier_ && copier_->poll(); }
  bool has_ended(Copier::Ticket ticket) const { return !copier_ || copier_->has_ended(ticket); }

 private:
  Site& site_;
  const Courier& courier_;
  std::size_t buffer_bytes_;
  std::vector<std::byte*> unused_;
  std::optional<Copier> copier_;  // Host regions need no call to the device at all.
};

}  // namespace stretto::proxy
