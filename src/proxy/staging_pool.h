#pragma once

#include <cstring>

#include "component/am_transport.h"
#include "proxy/copy_batcher.h"
#include "proxy/proxy_state.h"

namespace stretto::proxy {

// A pool of host staging buffers for one direction, with the copies to or from them. It serves data
// that the network cannot access in place.
class StagingPool {
 public:
  static constexpr std::size_t buffers = 16;

  StagingPool(ProxyState& state, const ActiveMessageTransport& am_transport, Bytes memory)
      : state_(state), am_transport_(am_transport) {
    if (state.is_in_place) {
      return;
    }
    max_payload_bytes_ = memory.size() / buffers;
    for (std::size_t index = buffers; index > 0; --index) {
      unused_.push_back(memory.data() + (index - 1) * max_payload_bytes_);
    }
    for (const Region& region : state.regions) {
      if (region.kind != MemoryKind::host && !copies_) {
        copies_.emplace(*state.device);
      }
    }
  }

  // The peer may have to stage a payload, so none is longer than a buffer.
  std::size_t max_payload_bytes() const { return max_payload_bytes_; }

  bool allows_zero_copy(Rank peer, std::uint32_t index, std::size_t bytes) const {
    const Region& region = state_.regions[index];
    const bool is_reached = region.kind == MemoryKind::host ||
                            (region.is_reached_by_nics && am_transport_.uses_rdma(peer));
    return state_.is_in_place ||
           (is_reached && bytes >= ActiveMessageTransport::rendezvous_threshold);
  }

  bool has_buffer() const { return !unused_.empty(); }
  std::byte* acquire_buffer() {
    std::byte* const buffer = unused_.back();
    unused_.pop_back();
    return buffer;
  }
  void release_buffer(std::byte*& buffer) {
    if (buffer != nullptr) {
      unused_.push_back(std::exchange(buffer, nullptr));
    }
  }

  // Copies between a staging buffer and that region.
  void copy(std::uint32_t region, std::byte* to, const std::byte* from, std::size_t bytes) {
    if (state_.regions[region].kind == MemoryKind::host) {
      std::memcpy(to, from, bytes);
    } else {
      copies_->add(to, from, bytes);
    }
    state_.counters.staged_bytes.add(bytes);
  }

  CopyBatcher::BatchId start_copies() {
    if (!copies_) {
      return 0;
    }
    copies_->start();
    return copies_->current_batch();
  }
  bool poll() { return copies_ && copies_->poll(); }
  bool has_completed(CopyBatcher::BatchId batch) const {
    return !copies_ || copies_->has_completed(batch);
  }

 private:
  ProxyState& state_;
  const ActiveMessageTransport& am_transport_;
  std::size_t max_payload_bytes_ = unlimited;
  std::vector<std::byte*> unused_;
  std::optional<CopyBatcher> copies_;  // Host regions need no call to the device at all.
};

}  // namespace stretto::proxy
