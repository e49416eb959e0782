#include "components/tl/shm/receiver.h"

#include "components/tl/shm/sender.h"

namespace stretto::shm {
namespace {

// A peer that runs ahead may leave this much with a rank before its sends have to wait.
constexpr std::int64_t most_unexpected_bytes = 2 * mib;

}  // namespace

Receiver::~Receiver() {
  Queue<Arrival> all;
  unexpected_.take_all([](const Arrival&) { return true; }, all);
  while (const Arrival* arrival = all.pop()) {
    delete arrival;
  }
}

void Receiver::receive(Transfer& transfer) {
  if (Arrival* arrival = unexpected_.take(transfer.envelope)) {
    count_unexpected(*arrival, -1);
    deliver(*arrival, transfer);
  } else {
    posted_.push(transfer);
  }
}

void Receiver::on_message(const Cell& cell) {
  const std::uint64_t position = in_.payload_position();
  const bool in_cell = cell.label.bytes <= sizeof cell.body;
  const ConstBytes data =
      in_cell ? ConstBytes(cell.body).first(cell.label.bytes) : in_.take_payload(cell.label.bytes);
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

  Arrival& arrival = *new Arrival{.envelope = cell.envelope, .data = data};
  if (in_cell) {
    move_out_of_ring(arrival);
  } else {
    arrival.ring_position = position;
    in_ring_.push(arrival);
  }
  transfer != nullptr ? deliver(arrival, *transfer) : keep_unexpected(arrival);
}

void Receiver::on_offer(const Cell& cell) {
  in_.note_bulk();
  Arrival& arrival = *new Arrival{.envelope = cell.envelope, .offer = Offer{}};
  copy(bytes_of(*arrival.offer), ConstBytes(cell.body).first(sizeof(Offer)));
  Transfer* transfer = posted_.take(cell.envelope);
  transfer != nullptr ? deliver(arrival, *transfer) : keep_unexpected(arrival);
}

// An unknown token belongs to a receive that was cancelled.
void Receiver::on_fragment(const Cell& cell) {
  const std::size_t bytes = cell.label.bytes;
  const ConstBytes data = in_.take_payload(bytes);
  if (Transfer* transfer = take_by_token(streaming_, cell)) {
    transfer->land(data, transfer->moved);
    transfer->moved += bytes;
    transfer->moved == transfer->bytes ? transfer->complete() : streaming_.push(*transfer);
  }
  release_ring();
}

void Receiver::keep_unexpected(Arrival& arrival) {
  unexpected_.push(arrival);
  count_unexpected(arrival, 1);
}

void Receiver::count_unexpected(const Arrival& arrival, int sign) {
  unexpected_bytes_ += sign * static_cast<std::int64_t>(sizeof arrival + arrival.data.size());
  in_.set_swamped(unexpected_bytes_ > most_unexpected_bytes);
}

void Receiver::deliver(Arrival& arrival, Transfer& transfer) {
  transfer.wire_state = &arrival;
  if (!transfer.admit(arrival.envelope,
                      arrival.offer ? arrival.offer->bytes : arrival.data.size())) {
    discard(arrival);  // The sender hears of it when the team fails, and then also hears why.
  } else if (arrival.offer) {
    matched_.push(transfer);
  } else if (transfer.kind == Transfer::Kind::borrow) {
    arrival.borrower = &transfer;
    transfer.lend(arrival.data.data());
  } else {
    transfer.land(arrival.data);
    transfer.complete();
    discard(arrival);
  }
}

// A receive ends only once its answer is written, since its rank may never make progress again.
void Receiver::serve_offers() {
  while (!matched_.empty() && answers_.has_room()) {
    Transfer& transfer = *matched_.pop();
    serve(transfer, arrival_of(transfer));
  }
}

void Receiver::serve(Transfer& transfer, Arrival& arrival) {
  const Offer offer = *arrival.offer;
  const std::byte* shared = process_.view(offer);
  if (shared != nullptr && transfer.kind == Transfer::Kind::borrow && answers_.reserve()) {
    transfer.lend(shared);
    return;
  }
  discard(arrival);

  bool taken = shared != nullptr || offer.bytes == 0;
  if (shared != nullptr) {
    transfer.land({shared, offer.bytes});
  } else if (offer.slab_file == Offer::private_memory && prefers_single_copy()) {
    taken = process_.read(offer.address, transfer.landing());
  }
  if (was_withdrawn(transfer, offer)) {
    transfer.fail(peer_gave_up());
    return;
  }
  answers_.write(taken ? Cell::Kind::taken : Cell::Kind::wanted, transfer.envelope,
                 bytes_of(offer.token));
  set_token(transfer, offer.token);
  taken ? transfer.complete() : streaming_.push(transfer);
}

// The kernel's copy pins every page, and two cores copying through a ring are faster. The exception
// is a ring between near cores that fits their own caches, which then take its lines from each
// other.
bool Receiver::prefers_single_copy() const {
  return single_copy_ == SingleCopy::automatic
             ? !in_.writer_is_far() && in_.payload_capacity() < largest_ring
             : single_copy_ == SingleCopy::always;
}

void Receiver::end_loan(Transfer& transfer) {
  Arrival& arrival = arrival_of(transfer);
  if (arrival.offer) {
    if (was_withdrawn(transfer, *arrival.offer)) {
      transfer.report(peer_gave_up());
    }
    answers_.end_reservation();
    answers_.write(Cell::Kind::taken, arrival.envelope, bytes_of(arrival.offer->token));
  }
  discard(arrival);
}

// Ask after reading an offer's bytes: a sender that gave up may have reused its buffer meanwhile.
bool Receiver::was_withdrawn(const Transfer& transfer, const Offer& offer) const {
  return in_.failures().hold(transfer.envelope.domain_key) ||
         in_.failures().has_forgotten_since(offer.failures_before);
}

bool Receiver::withdraw(Transfer& transfer) {
  if (posted_.remove(transfer) || streaming_.remove(transfer)) {
    return true;
  }
  const bool was_matched = matched_.remove(transfer);
  if (was_matched) {
    discard(arrival_of(transfer));
  }
  return was_matched;
}

void Receiver::relieve_ring() {
  const std::uint64_t oldest = in_ring_.empty() ? unlimited : *in_ring_.front()->ring_position;
  if (std::exchange(oldest_when_last_relieved_, oldest) != oldest || in_ring_.empty() ||
      !in_.would_block_writer(oldest)) {
    return;
  }
  while (Arrival* arrival = in_ring_.pop()) {
    arrival->ring_position.reset();
    if (arrival->borrower != nullptr) {
      arrival->borrower->land(arrival->data);
      delete arrival;
    } else {
      move_out_of_ring(*arrival);
    }
  }
  release_ring();
}

void Receiver::move_out_of_ring(Arrival& arrival) {
  arrival.own_copy = PooledArray<std::byte>(arrival.data.size());
  copy(arrival.own_copy.span(), arrival.data);
  arrival.data = arrival.own_copy.span();
}

void Receiver::discard(Arrival& arrival) {
  if (arrival.ring_position) {
    in_ring_.remove(arrival);
    release_ring();
  }
  delete &arrival;
}

}  // namespace stretto::shm
