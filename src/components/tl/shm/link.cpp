#include "components/tl/shm/link.h"

namespace stretto::shm {

bool Link::read_cell() {
  const Cell* cell = in_.peek();
  if (cell == nullptr) {
    return false;
  }
  switch (cell->label.kind) {
    case Cell::Kind::message:
      receiver_.on_message(*cell);
      break;
    case Cell::Kind::offer:
      receiver_.on_offer(*cell);
      break;
    case Cell::Kind::taken:
      sender_.on_taken(*cell);
      break;
    case Cell::Kind::wanted:
      sender_.on_wanted(*cell);
      break;
    case Cell::Kind::fragment:
      receiver_.on_fragment(*cell);
      break;
  }
  in_.pop();
  return true;
}

// Reading and writing take turns, so that a stream in one direction does not starve the other.
void Link::poll() {
  for (std::size_t budget = Lane::cell_count; budget > 0 && busy(); --budget) {
    const bool found_cell = read_cell();
    receiver_.serve_offers();
    if (sender_.busy()) {
      sender_.flush();
    }
    if (!found_cell) {
      break;
    }
  }
}

// Reads at least all that had been written when it was called.
void Link::drain() {
  for (std::size_t budget = Lane::cell_count; budget > 0 && read_cell(); --budget) {
  }
  receiver_.serve_offers();
}

template <class Predicate, class End>
void Link::end_transfers(Predicate matches, End end) {
  Queue<Transfer> withdrawn;
  sender_.withdraw_all(matches, withdrawn);
  receiver_.withdraw_all(matches, withdrawn);
  while (Transfer* transfer = withdrawn.pop()) {
    out_.failures().add(transfer->envelope.domain_key);
    end(*transfer);
  }
}

void Link::tend() {
  const bool peer_has_failures = in_.failures().any();
  drain();
  receiver_.relieve_ring();
  if (peer_has_failures && busy()) {
    end_transfers(
        [&](const Transfer& transfer) { return in_.failures().hold(transfer.envelope.domain_key); },
        [](Transfer& transfer) { transfer.fail(peer_gave_up()); });
  }
}

// The core overlooks a peer that has left in good order, which fails only what still needs it.
// It may well exit once it has written its last message, so that is read first.
void Link::fail_if_peer_has_gone() {
  const bool has_closed = in_.board().presence() == Presence::closed;
  if (has_closed || process_.has_exited()) {
    drain();
    end_transfers([](const Transfer&) { return true; },
                  [&](Transfer& transfer) {
                    transfer.lose(has_closed ? "it has exited or destroyed its context"
                                             : "its process has exited");
                  });
  }
}

void Link::cancel(Transfer& transfer) {
  if (transfer.kind == Transfer::Kind::send ? sender_.withdraw(transfer)
                                            : receiver_.withdraw(transfer)) {
    out_.failures().add(transfer.envelope.domain_key);
    transfer.fail({UCC_ERR_NO_MESSAGE, "cancelled"});
  }
}

}  // namespace stretto::shm
