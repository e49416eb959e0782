#include "proxy/send_queue.h"

namespace stretto::proxy {
namespace {

// A quarter of the buffers, so that a stalled peer leaves the others some.
constexpr std::size_t max_messages = StagingPool::buffers / 4;

bool can_merge(const Operation& last, const Operation& next) {
  if (last.kind != next.kind) {
    return false;
  }
  if (next.kind == OperationKind::signal) {
    return last.signal == next.signal;
  }
  return next.kind == OperationKind::put && last.sender_region == next.sender_region &&
         last.receiver_region == next.receiver_region &&
         last.sender_offset + last.amount == next.sender_offset &&
         last.receiver_offset + last.amount == next.receiver_offset;
}

}  // namespace

void SendQueue::add(const Operation& operation) {
  if (!waiting_.empty() && can_merge(waiting_.back(), operation)) {
    waiting_.back().amount += operation.amount;
  } else if (!dropped_) {
    waiting_.push_back(operation);
  }
}

void SendQueue::queue_ack(std::uint64_t messages, bool urgent) {
  ack_pending_ = messages;
  ack_is_due_ |= urgent || ack_pending_ - ack_sent_ >= send_window / 2;
}

bool SendQueue::progress() {
  bool moved = false;
  for (; can_pack(); moved = true) {
    pack();
  }
  moved |= send_staged();
  moved |= send_ack();
  return clear_sent() || moved;
}

bool SendQueue::is_zero_copy(const Operation& operation) const {
  return staging_.allows_zero_copy(peer_, operation.sender_region,
                                   std::min(operation.amount, staging_.max_payload_bytes()));
}

bool SendQueue::can_pack() const {
  if (waiting_.empty() || messages_.size() == max_messages || packed_ - acked_ == send_window) {
    return false;
  }
  return !waiting_.front().has_payload() || is_zero_copy(waiting_.front()) || staging_.has_buffer();
}

void SendQueue::pack() {
  Message& message = messages_.emplace_back();
  MessageHeader& header = message.header;
  header.prefix = {.sender = state_.team.rank(), .number = packed_++};
  while (!waiting_.empty() && header.prefix.operation_count < max_operations_) {
    if (!waiting_.front().has_payload()) {
      header.storage[header.prefix.operation_count++] = waiting_.front();
      waiting_.pop_front();
    } else if (!pack_bytes(message)) {
      break;
    }
  }
  if (message.buffer != nullptr) {
    message.staged = staging_.start_copies();
  }
}

// Returns false if the first waiting operation must start a new message.
bool SendQueue::pack_bytes(Message& message) {
  const std::size_t filled = message.payload.size();
  const std::size_t room = staging_.max_payload_bytes() - filled;
  const bool direct = is_zero_copy(waiting_.front());
  if (filled != 0 && (direct || message.buffer == nullptr || waiting_.front().amount > room)) {
    return false;
  }
  if (filled == 0 && !direct && !staging_.has_buffer()) {
    return false;
  }
  const Operation piece = message.header.storage[message.header.prefix.operation_count++] =
      take_piece(room);
  const std::byte* const source = state_.address(piece.sender_region, piece.sender_offset);
  if (direct) {
    message.payload = {source, piece.amount};
    message.kind = state_.regions[piece.sender_region].kind;
  } else {
    message.buffer = filled == 0 ? staging_.acquire_buffer() : message.buffer;
    staging_.copy(piece.sender_region, message.buffer + filled, source, piece.amount);
    message.payload = {message.buffer, filled + piece.amount};
  }
  return true;
}

Operation SendQueue::take_piece(std::size_t max_bytes) {
  Operation& rest = waiting_.front();
  Operation piece = rest;
  if (rest.amount <= max_bytes) {
    waiting_.pop_front();
    return piece;
  }
  piece.kind = OperationKind::put;
  // On a GPU, a copy of a single byte can wait behind a kernel.
  piece.amount = std::min<std::uint64_t>(max_bytes, rest.amount - 2);
  rest.sender_offset += piece.amount;
  rest.receiver_offset += piece.amount;
  rest.amount -= piece.amount;
  return piece;
}

bool SendQueue::send_staged() {
  bool sent = false;
  for (Message& message : messages_) {
    if (message.status || !staging_.has_completed(message.staged)) {
      continue;
    }
    sent = true;
    if (dropped_) {
      message.status = AmRequestStatus::failed;
      continue;
    }
    message.header.prefix.ack = ack_sent_ = ack_pending_;
    ack_is_due_ = false;
    am_transport_.send(peer_, message.header.bytes(), message.payload, message.kind,
                       message.status.emplace());
    state_.counters.sent_bytes.add(message.header.bytes().size() + message.payload.size());
  }
  return sent;
}

bool SendQueue::send_ack() {
  if (!ack_is_due_ || ack_status_ == AmRequestStatus::in_progress) {
    return false;
  }
  ack_ = {.sender = state_.team.rank(), .ack = ack_sent_ = ack_pending_};
  ack_is_due_ = false;
  am_transport_.send(peer_, bytes_of(ack_), {}, MemoryKind::host, ack_status_);
  state_.counters.sent_bytes.add(sizeof ack_);
  return true;
}

bool SendQueue::clear_sent() {
  const std::size_t before = messages_.size();
  while (!messages_.empty() && messages_.front().status.value_or(AmRequestStatus::in_progress) !=
                                   AmRequestStatus::in_progress) {
    staging_.release_buffer(messages_.front().buffer);
    messages_.pop_front();
  }
  return messages_.size() != before;
}

void SendQueue::drop() {
  dropped_ = true;
  waiting_.clear();
}

}  // namespace stretto::proxy
