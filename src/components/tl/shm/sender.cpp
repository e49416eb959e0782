#include "components/tl/shm/sender.h"

namespace stretto::shm {

void Sender::send(Transfer& transfer) {
  unsent_.push(transfer);
  flush();
}

void Sender::flush() {
  while (!unsent_.empty() && try_start(*unsent_.front())) {
  }
  while (!streaming_.empty() && try_stream(*streaming_.front())) {
    streaming_.pop()->complete();
  }
}

// Takes the transfer off `unsent_` if there was room for it.
bool Sender::try_start(Transfer& transfer) {
  const ConstBytes data(transfer.data, transfer.bytes);
  if (try_copy(transfer.envelope, data)) {
    unsent_.pop()->complete();
    return true;
  }
  if ((is_short(data) && !out_.reader_is_swamped()) || !out_.has_room()) {
    return false;
  }

  Offer offer{.token = ++offers_made_,
              .bytes = data.size(),
              .address = reinterpret_cast<std::uintptr_t>(data.data()),
              .failures_before = out_.failures().count(),
              .slab_file = Offer::private_memory};
  if (const auto place = heap_.locate(data)) {
    const Slab& slab = heap_.slab(place->slab);
    offer.address = place->offset;
    offer.slab_bytes = slab.bytes.size();
    offer.slab_file = slab.file.get();
  }
  out_.note_bulk();
  out_.write(Cell::Kind::offer, transfer.envelope, bytes_of(offer));
  set_token(transfer, offer.token);
  offered_.push(*unsent_.pop());
  return true;
}

// Returns whether the last fragment has been written.
bool Sender::try_stream(Transfer& transfer) {
  const std::uint64_t token = token_of(transfer);
  while (transfer.moved < transfer.bytes) {
    const std::size_t length = std::min(piece_size, transfer.bytes - transfer.moved);
    if (!out_.has_room(length)) {
      return false;
    }
    out_.write_with_payload(Cell::Kind::fragment, transfer.envelope, bytes_of(token),
                            {transfer.data + transfer.moved, length});
    transfer.moved += length;
  }
  return true;
}

// An unknown token belongs to a send that was cancelled.
void Sender::on_taken(const Cell& cell) {
  if (Transfer* transfer = take_by_token(offered_, cell)) {
    transfer->complete();
  }
}

void Sender::on_wanted(const Cell& cell) {
  if (Transfer* transfer = take_by_token(offered_, cell)) {
    streaming_.push(*transfer);
  }
}

}  // namespace stretto::shm
