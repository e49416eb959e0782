#pragma once

#include <vector>

#include "core/proxy_device.h"

namespace stretto::proxy {

// Gathers copies into batches for a queue, and joins those that continue each other.
class Copier {
 public:
  // Stands for all copies that were added before it was taken.
  using Ticket = std::uint64_t;

  explicit Copier(Device& device) : queue_(device.open_queue()) {}

  void add(std::byte* to, const std::byte* from, std::size_t bytes) {
    if (!batch_.empty()) {
      CopyQueue::Copy& last = batch_.back();
      if (last.to + last.bytes == to && last.from + last.bytes == from) {
        last.bytes += bytes;
        return;
      }
    }
    batch_.push_back({to, from, bytes});
  }

  Ticket ticket() const { return started_ + (batch_.empty() ? 0 : 1); }

  void start() {
    if (!batch_.empty()) {
      queue_->start(batch_);
      batch_.clear();
      ++started_;
    }
  }

  // Asks the queue how far it is. Returns whether it has moved on.
  bool poll() {
    const Ticket before = ended_;
    ended_ = ended_ == started_ ? ended_ : queue_->ended();
    return ended_ != before;
  }

  bool has_ended(Ticket ticket) const { return ticket <= ended_; }
  std::size_t open_batches() const { return ticket() - ended_; }

 private:
  std::unique_ptr<CopyQueue> queue_;
  std::vector<CopyQueue::Copy> batch_;
  Ticket started_ = 0;
  Ticket ended_ = 0;
};

}  // namespace stretto::proxy
