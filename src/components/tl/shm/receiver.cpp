#include "components/tl/shm/receiver.h"

#include "components/tl/shm/sender.h"

namespace stretto::shm {
namespace {

// Beyond this many unexpected bytes, the peer's sends have to wait for their receives.
constexpr std::int64_t max_unexpected_bytes = 2 * mib;

}  // namespace

Receiver::~Receiver() {
  Queue<PendingMessage> all;
  unexpected_.take_all([](const PendingMessage&) { return true; }, all);
  while (const PendingMessage* message = all.pop()) {
    delete message;
  }
}

void Receiver::receive(Transfer& transfer) {
  if (PendingMessage* message = unexpected_.take(transfer.envelope)) {
    count_unexpected(*message, -1);
    deliver(*message, transfer);
  } else {
    posted_.push(transfer);
  }
}

void Receiver::on_eager(const Cell& cell) {
  const std::uint64_t position = in_.payload_position();
  const bool in_cell = cell.header.bytes <= sizeof cell.body;
  const ConstBytes data = in_cell ? ConstBytes(cell.body).first(cell.header.bytes)
                                  : in_.take_payload(cell.header.bytes);
  Transfer* transfer = posted_.take(cell.envelope);

  if (transfer != nullptr && (in_cell || transfer->kind == Transfer::Kind::receive)) [[likely]] {
    if (transfer->admit(cell.envelope, data.size())) {
      transfer->land(data);
      transfer->complete();
    }
    if (!in_cell) {
      release_ring();
    }
    return;
  }

  PendingMessage& message = *new PendingMessage{.envelope = cell.envelope, .data = data};
  if (in_cell) {
    move_out_of_ring(message);
  } else {
    message.ring_position = position;
    in_ring_.push(message);
  }
  transfer != nullptr ? deliver(message, *transfer) : keep_unexpected(message);
}

void Receiver::on_rts(const Cell& cell) {
  in_.on_bulk_transfer();
  PendingMessage& message = *new PendingMessage{.envelope = cell.envelope, .rts = Rts{}};
  copy(bytes_of(*message.rts), ConstBytes(cell.body).first(sizeof(Rts)));
  Transfer* transfer = posted_.take(cell.envelope);
  transfer != nullptr ? deliver(message, *transfer) : keep_unexpected(message);
}

// An unknown token belongs to a receive that was cancelled.
void Receiver::on_fragment(const Cell& cell) {
  const std::size_t bytes = cell.header.bytes;
  const ConstBytes data = in_.take_payload(bytes);
  if (Transfer* transfer = take_by_token(streaming_, cell)) {
    transfer->land(data, transfer->moved);
    transfer->moved += bytes;
    transfer->moved == transfer->bytes ? transfer->complete() : streaming_.push(*transfer);
  }
  release_ring();
}

void Receiver::keep_unexpected(PendingMessage& message) {
  unexpected_.push(message);
  count_unexpected(message, 1);
}

void Receiver::count_unexpected(const PendingMessage& message, int sign) {
  unexpected_bytes_ += sign * static_cast<std::int64_t>(sizeof message + message.data.size());
  in_.set_eager_paused(unexpected_bytes_ > max_unexpected_bytes);
}

void Receiver::deliver(PendingMessage& message, Transfer& transfer) {
  transfer.wire_state = &message;
  if (!transfer.admit(message.envelope, message.rts ? message.rts->bytes : message.data.size())) {
    discard(message);  // The sender learns of it, and why, when the team fails.
  } else if (message.rts) {
    matched_.push(transfer);
  } else if (transfer.kind == Transfer::Kind::borrow) {
    message.borrower = &transfer;
    transfer.lend(message.data.data());
  } else {
    transfer.land(message.data);
    transfer.complete();
    discard(message);
  }
}

// A receive completes only once its reply is written, since its rank may never call progress again.
void Receiver::reply_to_matched() {
  while (!matched_.empty() && replies_.has_room()) {
    Transfer& transfer = *matched_.pop();
    reply_to_rts(transfer, message_of(transfer));
  }
}

void Receiver::reply_to_rts(Transfer& transfer, PendingMessage& message) {
  const Rts rts = *message.rts;
  const std::byte* shared = process_.view(rts);
  if (shared != nullptr && transfer.kind == Transfer::Kind::borrow && replies_.reserve()) {
    transfer.lend(shared);
    return;
  }
  discard(message);

  bool was_read = shared != nullptr || rts.bytes == 0;
  if (shared != nullptr) {
    transfer.land({shared, rts.bytes});
  } else if (rts.slab_file == Rts::private_memory && prefers_single_copy()) {
    was_read = process_.read(rts.address, transfer.landing());
  }
  if (was_withdrawn(transfer, rts)) {
    transfer.fail(peer_failed_error());
    return;
  }
  replies_.write(was_read ? Cell::Kind::fin : Cell::Kind::cts, transfer.envelope,
                 bytes_of(rts.token));
  set_token(transfer, rts.token);
  was_read ? transfer.complete() : streaming_.push(transfer);
}

// The kernel's copy pins every page, and two cores copying through a ring are faster. The exception
// is a ring between near cores that fits their own caches, which then take its lines from each
// other.
bool Receiver::prefers_single_copy() const {
  return single_copy_ == SingleCopy::automatic
             ? !in_.writer_is_distant() && in_.payload_capacity() < largest_ring
             : single_copy_ == SingleCopy::always;
}

void Receiver::release_borrowed(Transfer& transfer) {
  PendingMessage& message = message_of(transfer);
  if (message.rts) {
    if (was_withdrawn(transfer, *message.rts)) {
      transfer.report(peer_failed_error());
    }
    replies_.end_reservation();
    replies_.write(Cell::Kind::fin, message.envelope, bytes_of(message.rts->token));
  }
  discard(message);
}

// Call this after reading the data: a sender that cancelled may have reused its buffer meanwhile.
bool Receiver::was_withdrawn(const Transfer& transfer, const Rts& rts) const {
  return in_.failed_domains().spoils_reads(transfer.envelope.domain_key, rts.failures_before);
}

bool Receiver::withdraw(Transfer& transfer) {
  if (posted_.remove(transfer) || streaming_.remove(transfer)) {
    return true;
  }
  const bool was_matched = matched_.remove(transfer);
  if (was_matched) {
    discard(message_of(transfer));
  }
  return was_matched;
}

void Receiver::evict_from_ring() {
  const std::uint64_t oldest = in_ring_.empty() ? unlimited : *in_ring_.front()->ring_position;
  if (std::exchange(oldest_at_last_eviction_, oldest) != oldest || in_ring_.empty() ||
      !in_.would_block_writer(oldest)) {
    return;
  }
  while (PendingMessage* message = in_ring_.pop()) {
    message->ring_position.reset();
    if (message->borrower != nullptr) {
      message->borrower->land(message->data);
      delete message;
    } else {
      move_out_of_ring(*message);
    }
  }
  release_ring();
}

void Receiver::move_out_of_ring(PendingMessage& message) {
  message.bounce_buffer = PooledArray<std::byte>(message.data.size());
  copy(message.bounce_buffer.span(), message.data);
  message.data = message.bounce_buffer.span();
}

void Receiver::discard(PendingMessage& message) {
  if (message.ring_position) {
    in_ring_.remove(message);
    release_ring();
  }
  delete &message;
}

}  // namespace stretto::shm
