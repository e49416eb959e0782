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
  if ((is_eager(data) && !out_.is_eager_paused()) || !out_.has_room()) {
    return false;
  }

  Rts rts{.token = ++rts_count_,
          .bytes = data.size(),
          .address = reinterpret_cast<std::uintptr_t>(data.data()),
          .failures_before = out_.failed_domains().count(),
          .slab_file = Rts::private_memory};
  if (const auto place = heap_.locate(data)) {
    const Slab& slab = heap_.slab(place->slab);
    rts.address = place->offset;
    rts.slab_bytes = slab.bytes.size();
    rts.slab_file = slab.file.get();
  }
  out_.on_bulk_transfer();
  out_.write(Cell::Kind::rts, transfer.envelope, bytes_of(rts));
  set_token(transfer, rts.token);
  awaiting_reply_.push(*unsent_.pop());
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
void Sender::on_fin(const Cell& cell) {
  if (Transfer* transfer = take_by_token(awaiting_reply_, cell)) {
    transfer->complete();
  }
}

void Sender::on_cts(const Cell& cell) {
  if (Transfer* transfer = take_by_token(awaiting_reply_, cell)) {
    streaming_.push(*transfer);
  }
}

}  // namespace stretto::shm
