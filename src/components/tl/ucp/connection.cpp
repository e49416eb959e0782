#include "components/tl/ucp/connection.h"

#include "base/process.h"
#include "memory/copy.h"

namespace stretto::ucp {
namespace {

// Credit goes back in amounts that make the messages for it rare.
constexpr std::int64_t least_credit_returned = initial_credit / 4;

constexpr auto every_one = [](const auto&) { return true; };

// The transfer whose offer the message follows.
Transfer* take_numbered(MatchQueue<Transfer>& transfers, const Header& header) {
  return transfers.take(header.envelope,
                        [&](const Transfer& it) { return it.offer_number == header.number; });
}

}  // namespace

Connection::Arrival::Arrival(const Header& header, ConstBytes payload)
    : header(header), payload(payload.size()) {
  copy(this->payload.span(), payload);
}

Connection::~Connection() {
  unmatched_.take_all(every_one, out_of_turn_);
  while (const Arrival* arrival = out_of_turn_.pop()) {
    delete arrival;
  }
}

void Connection::introduce(const Peer& peer) {
  if (peer.location.node == site_.self.location.node) {
    local_process_ = peer.location.pid;
  }
}

void Connection::check_for_exit() {
  const bool is_awaited = !receives_.empty() || !offered_.empty() || !accepted_.empty() ||
                          (endpoint_ && !endpoint_->is_idle());
  if (is_awaited && local_process_ && !exit_ && has_exited(*local_process_)) {
    exit_.emplace(UCC_ERR_IO_ERROR, "its process has exited");
    site_.troubled = true;
    if (endpoint_) {
      endpoint_->fail(exit_->what());
    }
  }
}

Endpoint& Connection::endpoint_to(const Peer& peer) {
  return endpoint_ ? *endpoint_ : endpoint_.emplace(site_, peer);
}

const Error* Connection::failure() const {
  if (site_.lost_message) {
    return &*site_.lost_message;
  }
  if (exit_) {
    return &*exit_;
  }
  return endpoint_ ? endpoint_->failure() : nullptr;
}

void Connection::end_with_failure(Transfer& transfer) const {
  site_.lost_message ? transfer.fail(*site_.lost_message) : transfer.lose(failure()->what());
}

Header Connection::header_for(MessageKind kind, std::uint32_t number,
                              const Envelope& envelope) const {
  return {.envelope = envelope, .sender = site_.self.id, .number = number, .kind = kind};
}

bool Connection::send_at_once(const Peer& peer, const Envelope& envelope, ConstBytes data) {
  Endpoint& endpoint = endpoint_to(peer);
  if (data.size() > endpoint.eager_limit() || credit_ <= 0 ||
      !endpoint.send_at_once(header_for(MessageKind::whole, next_sent_, envelope), data)) {
    return false;
  }
  ++next_sent_;
  credit_ -= cost_of(data.size());
  return true;
}

void Connection::send(Transfer& transfer) {
  Endpoint& endpoint = endpoint_to(*transfer.peer);
  if (credit_ <= 0) {
    site_.progress();  // A rank that only sends may not have read what was returned.
  }
  if (failure() != nullptr) {
    offered_.push(transfer);  // `settle` ends it, once all news has been read.
    site_.troubled = true;
  } else if (transfer.bytes <= endpoint.eager_limit() && credit_ > 0) {
    credit_ -= cost_of(transfer.bytes);
    endpoint.send_message(header_for(MessageKind::whole, next_sent_++, transfer.envelope),
                          {transfer.data, transfer.bytes}, &transfer);
  } else {
    transfer.offer_number = next_sent_;
    offered_.push(transfer);
    const Offer offer{transfer.bytes};
    send_note(header_for(MessageKind::offer, next_sent_++, transfer.envelope), bytes_of(offer));
  }
}

void Connection::notify(const Peer& peer, const ControlMessage& control) {
  endpoint_to(peer);
  send_note(header_for(MessageKind::control, 0), bytes_of(control));
}

void Connection::sift() {
  const auto is_rejected = [this](const Arrival& it) {
    return site_.listener->rejects(peer_id_, it.envelope);
  };
  Queue<Arrival> rejected;
  unmatched_.take_all(is_rejected, rejected);
  while (const std::unique_ptr<Arrival> arrival{rejected.pop()}) {
    credit_owed_ +=
        arrival->header.kind == MessageKind::whole ? cost_of(arrival->payload.size()) : 0;
  }
  return_credit(nullptr);
}

// Without the peer, it waits for a later message unless there is an endpoint already.
void Connection::return_credit(const Peer* peer) {
  if (credit_owed_ >= least_credit_returned && (endpoint_ || peer != nullptr)) [[unlikely]] {
    if (!endpoint_) {
      endpoint_to(*peer);
    }
    send_note(header_for(MessageKind::credit, std::exchange(credit_owed_, 0)));
  }
}

void Connection::send_note(const Header& header, ConstBytes note) {
  if (!endpoint_->send_at_once(header, note) && endpoint_->failure() == nullptr) {
    endpoint_->send_message(header, note, nullptr);
  }
}

void Connection::receive(Transfer& transfer) {
  // What a peer sent before it left still counts.
  if (const std::unique_ptr<Arrival> arrival{unmatched_.take(transfer.envelope)}) {
    deliver(transfer, arrival->header, arrival->payload.span());
    return;
  }
  if (!local_process_) {
    endpoint_to(*transfer.peer);  // Only an endpoint can tell that the peer has died.
  }
  receives_.push(transfer);
  site_.troubled |= failure() != nullptr;
}

void Connection::arrive(const Header& header, Bytes payload) {
  if (!has_been_heard_) [[unlikely]] {
    has_been_heard_ = true;
    site_.sockets.note_new_socket();
  }
  if (endpoint_) {
    endpoint_->note_arrival();
  }
  switch (header.kind) {
    case MessageKind::whole:
    case MessageKind::offer:
      return take_in_turn(header, payload);
    case MessageKind::acceptance:
    case MessageKind::refusal:
      return follow_answer(header);
    case MessageKind::body:
    case MessageKind::withdrawal:
      return follow_acceptance(header, payload.data());
    case MessageKind::control:
      return site_.listener->hear(decode<ControlMessage>(payload.data()));
    case MessageKind::credit:
      credit_ += header.number;
      return;
    case MessageKind::fragment:
      return take_fragment(header, payload);
    case MessageKind::trailer:
      return;
  }
}

void Connection::take_in_turn(const Header& header, ConstBytes payload) {
  if (header.number != next_expected_) {
    out_of_turn_.push(*new Arrival(header, payload));
    return;
  }
  match(header, payload);
  const auto is_next = [this](const Arrival& it) { return it.header.number == next_expected_; };
  while (const std::unique_ptr<Arrival> arrival{out_of_turn_.take_first(is_next)}) {
    match(arrival->header, arrival->payload.span());
  }
}

void Connection::match(const Header& header, ConstBytes payload) {
  ++next_expected_;
  if (Transfer* receive = receives_.take(header.envelope)) {
    deliver(*receive, header, payload);
  } else {
    unmatched_.push(*new Arrival(header, payload));
  }
}

void Connection::deliver(Transfer& receive, const Header& header, ConstBytes payload) {
  const Peer* peer = receive.peer;
  if (header.kind == MessageKind::offer) {
    answer(receive, header, decode<Offer>(payload.data()));
  } else {
    credit_owed_ += cost_of(payload.size());
    if (receive.admit(header.envelope, payload.size())) {
      copy(receive.landing(), payload);
      receive.complete();
    }
  }
  return_credit(peer);
}

void Connection::answer(Transfer& receive, const Header& header, const Offer& offer) {
  endpoint_to(*receive.peer);
  const bool is_admitted = receive.admit(header.envelope, offer.bytes);
  if (is_admitted) {
    receive.offer_number = header.number;
    accepted_.push(receive);
    site_.troubled |= failure() != nullptr;
  }
  send_note(header_for(is_admitted ? MessageKind::acceptance : MessageKind::refusal, header.number,
                       header.envelope));
}

void Connection::follow_answer(const Header& answer) {
  if (failure() != nullptr) {
    return;
  }
  Transfer* send = take_numbered(offered_, answer);
  if (send == nullptr) {
    send_note(header_for(MessageKind::withdrawal, answer.number, answer.envelope));
  } else if (answer.kind == MessageKind::acceptance) {
    endpoint_->send_body(header_for(MessageKind::body, answer.number, answer.envelope), *send);
  } else {
    send->fail(
        {UCC_ERR_INVALID_PARAM,
         fmt::format("it refused a message of {} bytes, since its call differs", send->bytes)});
  }
}

// UCX drops a body that is not asked for.
void Connection::follow_acceptance(const Header& sequel, void* announcement) {
  Transfer* receive = failure() == nullptr ? take_numbered(accepted_, sequel) : nullptr;
  if (receive == nullptr) {
    return;
  }
  if (sequel.kind == MessageKind::body) {
    endpoint_->receive_body(announcement, *receive);
  } else {
    receive->fail({UCC_ERR_NO_MESSAGE, "it has given up the call"});
  }
}

// An unknown one belongs to a receive that was cancelled.
void Connection::take_fragment(const Header& header, ConstBytes payload) {
  if (Transfer* receive = take_numbered(accepted_, header)) {
    receive->land(payload, header.fragment * fragment_bytes);
    receive->moved += payload.size();
    receive->moved == receive->bytes ? receive->complete() : accepted_.push(*receive);
  }
}

void Connection::cancel(Transfer& transfer) noexcept {
  if (transfer.wire_state != nullptr) {
    endpoint_->cancel(*static_cast<Flight*>(transfer.wire_state));
    return;
  }
  if (!receives_.remove(transfer) && !offered_.remove(transfer) && !accepted_.remove(transfer) &&
      endpoint_) {
    endpoint_->withdraw(transfer);
  }
  transfer.fail(cancellation());
}

bool Connection::settle() {
  if (const Error* error = failure()) {
    Queue<Transfer> ended;
    for (MatchQueue<Transfer>* waiting : {&receives_, &offered_, &accepted_}) {
      waiting->take_all(every_one, ended);
    }
    while (Transfer* transfer = ended.pop()) {
      end_with_failure(*transfer);
    }
    if (site_.listener != nullptr && !site_.lost_message &&
        !std::exchange(failure_is_reported_, true)) {
      site_.listener->hear_of_broken_connection(peer_id_, error->what());
    }
  }
  return !endpoint_ || endpoint_->settle();
}

}  // namespace stretto::ucp
