#include "proxy/receive_queue.h"

#include <algorithm>

namespace stretto::proxy {

void ReceiveQueue::add(const HeaderPrefix& prefix, ConstBytes operations,
                       std::unique_ptr<ActiveMessageTransport::Payload> payload) {
  if (dropped_) {
    return;
  }
  Message& message = messages_[prefix.number];
  message.operations.resize(prefix.operation_count);
  std::memcpy(message.operations.data(), operations.data(),
              prefix.operation_count * sizeof(Operation));
  message.phase = payload ? Phase::header_received : Phase::written;
  message.payload = std::move(payload);
}

bool ReceiveQueue::progress() {
  bool moved = false;
  for (auto& [number, message] : messages_) {
    const Phase before = message.phase;
    if (message.phase == Phase::header_received) {
      start_receive(message);
    }
    if (message.phase == Phase::receiving && message.status != AmRequestStatus::in_progress) {
      unpack(message);
    }
    if (message.phase == Phase::copying && staging_.has_completed(message.copied)) {
      staging_.release_buffer(message.buffer);
      message.phase = Phase::written;
    }
    moved |= message.phase != before;
  }
  if (dropped_ && is_quiesced()) {
    messages_.clear();
  }
  return moved;
}

void ReceiveQueue::start_receive(Message& message) {
  const Operation* last = nullptr;
  std::size_t bytes = 0;
  for (const Operation& operation : message.operations) {
    if (operation.has_payload()) {
      last = &operation;
      bytes += operation.amount;
    }
  }
  std::byte* destination = nullptr;
  if (last != nullptr && last->amount == bytes &&
      staging_.allows_zero_copy(peer_, last->receiver_region, bytes)) {
    destination = state_.address(last->receiver_region, last->receiver_offset);
    message.memory_kind = state_.regions[last->receiver_region].kind;
  } else if (staging_.has_buffer()) {
    destination = message.buffer = staging_.acquire_buffer();
  } else {
    return;
  }
  message.phase = Phase::receiving;
  std::exchange(message.payload, nullptr)
      ->receive_into({destination, bytes}, message.memory_kind, message.status);
  state_.counters.received_bytes.add(bytes);
}

void ReceiveQueue::unpack(Message& message) {
  if (dropped_ || message.status == AmRequestStatus::failed) {
    staging_.release_buffer(message.buffer);
    message.phase = Phase::abandoned;
    return;
  }
  if (message.buffer == nullptr) {
    if (message.memory_kind != MemoryKind::host) {
      state_.device->flush_rdma_writes();
    }
    message.phase = Phase::written;
    return;
  }
  const std::byte* from = message.buffer;
  for (const Operation& operation : message.operations) {
    if (operation.has_payload()) {
      staging_.copy(operation.receiver_region,
                    state_.address(operation.receiver_region, operation.receiver_offset), from,
                    operation.amount);
      from += operation.amount;
    }
  }
  message.copied = staging_.start_copies();
  message.phase = Phase::copying;
}

std::optional<std::vector<Operation>> ReceiveQueue::take_next() {
  const auto first = messages_.begin();
  if (dropped_ || first == messages_.end() || first->first != taken_ ||
      first->second.phase != Phase::written) {
    return std::nullopt;
  }
  ++taken_;
  return std::move(messages_.extract(first).mapped().operations);
}

void ReceiveQueue::drop() {
  dropped_ = true;
  std::erase_if(messages_,
                [](const auto& entry) { return entry.second.phase == Phase::header_received; });
}

bool ReceiveQueue::is_quiesced() const {
  return std::ranges::none_of(messages_, [](const auto& entry) {
    return entry.second.phase == Phase::receiving || entry.second.phase == Phase::copying;
  });
}

}  // namespace stretto::proxy
