#include "components/tl/shm/connection.h"

namespace stretto::shm {

bool Connection::read_cell() {
  const Cell* cell = in_.peek();
  if (cell == nullptr) {
    return false;
  }
  switch (cell->header.kind) {
    case Cell::Kind::eager:
      receiver_.on_eager(*cell);
      break;
    case Cell::Kind::rts:
      receiver_.on_rts(*cell);
      break;
    case Cell::Kind::fin:
      sender_.on_fin(*cell);
      break;
    case Cell::Kind::cts:
      sender_.on_cts(*cell);
      break;
    case Cell::Kind::fragment:
      receiver_.on_fragment(*cell);
      break;
  }
  in_.pop();
  return true;
}

// Reading and writing alternate, so that traffic in one direction does not starve the other.
void Connection::poll() {
  for (std::size_t budget = ShmQueue::cell_count; budget > 0 && busy(); --budget) {
    const bool found_cell = read_cell();
    receiver_.reply_to_matched();
    if (sender_.busy()) {
      sender_.flush();
    }
    if (!found_cell) {
      break;
    }
  }
}

// Reads at least all that had been written when it was called.
void Connection::drain() {
  for (std::size_t budget = ShmQueue::cell_count; budget > 0 && read_cell(); --budget) {
  }
  receiver_.reply_to_matched();
}

template <class Predicate, class End>
void Connection::end_transfers(Predicate matches, End end) {
  Queue<Transfer> withdrawn;
  sender_.withdraw_all(matches, withdrawn);
  receiver_.withdraw_all(matches, withdrawn);
  while (Transfer* transfer = withdrawn.pop()) {
    out_.failed_domains().add(transfer->envelope.domain_key);
    end(*transfer);
  }
}

void Connection::background_progress() {
  const bool peer_has_failures = in_.failed_domains().any();
  drain();
  receiver_.evict_from_ring();
  if (peer_has_failures && busy()) {
    end_transfers(
        [&](const Transfer& transfer) {
          return in_.failed_domains().contains(transfer.envelope.domain_key);
        },
        [](Transfer& transfer) { transfer.fail(peer_failed_error()); });
  }
}

// The watchdog ignores a clean exit, which fails only the transfers that still need the peer. It
// may exit right after writing its last message, so that is read first.
void Connection::fail_if_peer_has_gone() {
  const bool has_closed = in_.control_queue().state() == ContextState::closed;
  if (has_closed || process_.has_exited()) {
    drain();
    end_transfers([](const Transfer&) { return true; },
                  [&](Transfer& transfer) {
                    transfer.lose(has_closed ? "it has exited or destroyed its context"
                                             : "its process has exited");
                  });
  }
}

bool Connection::is_finished() {
  if (in_.control_queue().state() != ContextState::closed && !process_.has_exited()) {
    return false;
  }
  drain();
  return !receiver_.uses_peer_memory();
}

void Connection::cancel(Transfer& transfer) {
  if (transfer.kind == Transfer::Kind::send ? sender_.withdraw(transfer)
                                            : receiver_.withdraw(transfer)) {
    out_.failed_domains().add(transfer.envelope.domain_key);
    transfer.fail({UCC_ERR_NO_MESSAGE, "cancelled"});
  }
}

}  // namespace stretto::shm
