#include "components/tl/ucp/connection.h"

#include "base/process.h"
#include "memory/copy.h"

namespace stretto::ucp {
namespace {

// Credit is returned in large amounts, so that credit messages are rare.
constexpr std::int64_t least_credit_returned = initial_credit / 4;

constexpr auto match_all = [](const auto&) { return true; };

// Takes the transfer whose RTS the message refers to.
Transfer* take_numbered(MatchQueue<Transfer>& transfers, const Header& header) {
  return transfers.take(header.envelope,
                        [&](const Transfer& it) { return it.rendezvous_id == header.number; });
}

}  // namespace

Connection::BufferedMessage::BufferedMessage(const Header& header, ConstBytes payload)
    : header(header), payload(payload.size()) {
  copy(this->payload.span(), payload);
}

Connection::~Connection() {
  unexpected_.take_all(match_all, out_of_order_);
  while (const BufferedMessage* message = out_of_order_.pop()) {
    delete message;
  }
}

void Connection::set_peer(const Peer& peer) {
  if (peer.location.node == state_.self.location.node) {
    local_process_ = peer.location.pid;
  }
}

void Connection::check_for_exit() {
  const bool is_awaited = !posted_receives_.empty() || !awaiting_cts_.empty() ||
                          !awaiting_data_.empty() || (endpoint_ && !endpoint_->is_idle());
  if (is_awaited && local_process_ && !exit_ && has_exited(*local_process_)) {
    exit_.emplace(UCC_ERR_IO_ERROR, "its process has exited");
    state_.has_pending_failures = true;
    if (endpoint_) {
      endpoint_->fail(exit_->what());
    }
  }
}

Endpoint& Connection::endpoint_to(const Peer& peer) {
  return endpoint_ ? *endpoint_ : endpoint_.emplace(state_, peer);
}

const Error* Connection::failure() const {
  if (state_.lost_message) {
    return &*state_.lost_message;
  }
  if (exit_) {
    return &*exit_;
  }
  return endpoint_ ? endpoint_->failure() : nullptr;
}

void Connection::end_with_failure(Transfer& transfer) const {
  state_.lost_message ? transfer.fail(*state_.lost_message) : transfer.lose(failure()->what());
}

Header Connection::header_for(MessageKind kind, std::uint32_t number,
                              const Envelope& envelope) const {
  return {.envelope = envelope, .sender = state_.self.id, .number = number, .kind = kind};
}

bool Connection::send_at_once(const Peer& peer, const Envelope& envelope, ConstBytes data) {
  Endpoint& endpoint = endpoint_to(peer);
  if (data.size() > endpoint.eager_limit() || credit_ <= 0 ||
      !endpoint.send_at_once(header_for(MessageKind::eager, next_sent_, envelope), data)) {
    return false;
  }
  ++next_sent_;
  credit_ -= cost_of(data.size());
  return true;
}

void Connection::send(Transfer& transfer) {
  Endpoint& endpoint = endpoint_to(*transfer.peer);
  if (credit_ <= 0) {
    state_.progress();  // A rank that only sends may not have read what was returned.
  }
  if (failure() != nullptr) {
    awaiting_cts_.push(transfer);  // Fails later, once control messages have been read.
    state_.has_pending_failures = true;
    return;
  }
  if (const ConstBytes data(transfer.data, transfer.bytes);
      data.size() <= endpoint.eager_limit() && credit_ > 0) {
    endpoint.send_message(header_for(MessageKind::eager, next_sent_, transfer.envelope), data,
                          &transfer);
    credit_ -= cost_of(data.size());
  } else {
    transfer.rendezvous_id = next_sent_;
    awaiting_cts_.push(transfer);
    const RtsPayload rts{transfer.bytes};
    send_protocol_message(header_for(MessageKind::rts, next_sent_, transfer.envelope),
                          bytes_of(rts));
  }
  ++next_sent_;  // Not if sending threw: the peer would hold all later messages behind the gap.
}

void Connection::notify(const Peer& peer, const ControlMessage& control) {
  endpoint_to(peer);
  send_protocol_message(header_for(MessageKind::control, 0), bytes_of(control));
}

void Connection::scan_unexpected() {
  const auto is_rejected = [this](const BufferedMessage& it) {
    return state_.listener->rejects(peer_id_, it.envelope);
  };
  Queue<BufferedMessage> rejected;
  unexpected_.take_all(is_rejected, rejected);
  while (const std::unique_ptr<BufferedMessage> message{rejected.pop()}) {
    credit_owed_ +=
        message->header.kind == MessageKind::eager ? cost_of(message->payload.size()) : 0;
  }
  return_credit(nullptr);
}

// With no `peer` and no endpoint yet, the credit waits for a later message.
void Connection::return_credit(const Peer* peer) {
  if (credit_owed_ >= least_credit_returned && (endpoint_ || peer != nullptr)) [[unlikely]] {
    if (!endpoint_) {
      endpoint_to(*peer);
    }
    send_protocol_message(header_for(MessageKind::credit, credit_owed_));
    credit_owed_ = 0;
  }
}

void Connection::send_protocol_message(const Header& header, ConstBytes payload) {
  if (!endpoint_->send_at_once(header, payload) && endpoint_->failure() == nullptr) {
    endpoint_->send_message(header, payload, nullptr);
  }
}

void Connection::receive(Transfer& transfer) {
  // A message that the peer sent before it left is still delivered.
  if (const std::unique_ptr<BufferedMessage> message{unexpected_.take(transfer.envelope)}) {
    deliver(transfer, message->header, message->payload.span());
    return;
  }
  // Only an endpoint can tell that a remote peer has died. And over TCP, UCX crashes if the first
  // one is made while it delivers that peer's message, as for a reply.
  if (!endpoint_ && state_.uses_network_to(*transfer.peer)) {
    endpoint_to(*transfer.peer);
  }
  posted_receives_.push(transfer);
  state_.has_pending_failures |= failure() != nullptr;
}

void Connection::on_message(const Header& header, Bytes payload) {
  if (!has_received_) [[unlikely]] {
    has_received_ = true;
    state_.sockets.note_new_socket();
  }
  if (endpoint_) {
    endpoint_->on_peer_message();
  }
  switch (header.kind) {
    case MessageKind::eager:
    case MessageKind::rts:
      return receive_in_order(header, payload);
    case MessageKind::cts:
    case MessageKind::reject:
      return on_rts_reply(header);
    case MessageKind::rndv_data:
    case MessageKind::cancel:
      return on_rndv_data(header, payload.data());
    case MessageKind::control:
      return state_.listener->hear(decode<ControlMessage>(payload.data()));
    case MessageKind::credit:
      credit_ += header.number;
      return;
    case MessageKind::fragment:
      return on_fragment(header, payload);
    case MessageKind::trailer:
      return;
  }
}

void Connection::receive_in_order(const Header& header, ConstBytes payload) {
  if (header.number != next_expected_) {
    out_of_order_.push(*new BufferedMessage(header, payload));
    return;
  }
  match(header, payload);
  const auto is_next = [this](const BufferedMessage& it) {
    return it.header.number == next_expected_;
  };
  while (const std::unique_ptr<BufferedMessage> message{out_of_order_.take_first(is_next)}) {
    match(message->header, message->payload.span());
  }
}

void Connection::match(const Header& header, ConstBytes payload) {
  ++next_expected_;
  if (Transfer* receive = posted_receives_.take(header.envelope)) {
    deliver(*receive, header, payload);
  } else {
    unexpected_.push(*new BufferedMessage(header, payload));
  }
}

void Connection::deliver(Transfer& receive, const Header& header, ConstBytes payload) {
  const Peer* peer = receive.peer;
  if (header.kind == MessageKind::rts) {
    reply_to_rts(receive, header, decode<RtsPayload>(payload.data()));
  } else {
    credit_owed_ += cost_of(payload.size());
    if (receive.admit(header.envelope, payload.size())) {
      copy(receive.landing(), payload);
      receive.complete();
    }
  }
  return_credit(peer);
}

void Connection::reply_to_rts(Transfer& receive, const Header& header, const RtsPayload& rts) {
  endpoint_to(*receive.peer);
  const bool is_admitted = receive.admit(header.envelope, rts.bytes);
  if (is_admitted) {
    receive.rendezvous_id = header.number;
    awaiting_data_.push(receive);
    state_.has_pending_failures |= failure() != nullptr;
  }
  send_protocol_message(header_for(is_admitted ? MessageKind::cts : MessageKind::reject,
                                   header.number, header.envelope));
}

void Connection::on_rts_reply(const Header& reply) {
  if (failure() != nullptr) {
    return;
  }
  Transfer* send = take_numbered(awaiting_cts_, reply);
  if (send == nullptr) {
    send_protocol_message(header_for(MessageKind::cancel, reply.number, reply.envelope));
  } else if (reply.kind == MessageKind::cts) {
    endpoint_->send_rndv_data(header_for(MessageKind::rndv_data, reply.number, reply.envelope),
                              *send);
  } else {
    send->fail(
        {UCC_ERR_INVALID_PARAM,
         fmt::format("it refused a message of {} bytes, since its call differs", send->bytes)});
  }
}

// UCX drops rendezvous data that is not received.
void Connection::on_rndv_data(const Header& header, void* rndv_descriptor) {
  Transfer* receive = failure() == nullptr ? take_numbered(awaiting_data_, header) : nullptr;
  if (receive == nullptr) {
    return;
  }
  if (header.kind == MessageKind::rndv_data) {
    endpoint_->receive_rndv_data(rndv_descriptor, *receive);
  } else {
    receive->fail({UCC_ERR_NO_MESSAGE, "it has given up the call"});
  }
}

// A fragment with no receive belongs to one that was cancelled.
void Connection::on_fragment(const Header& header, ConstBytes payload) {
  if (Transfer* receive = take_numbered(awaiting_data_, header)) {
    receive->land(payload, header.fragment * fragment_bytes);
    receive->moved += payload.size();
    receive->moved == receive->bytes ? receive->complete() : awaiting_data_.push(*receive);
  }
}

void Connection::cancel(Transfer& transfer) noexcept {
  if (transfer.wire_state != nullptr) {
    endpoint_->cancel(*static_cast<UcxRequest*>(transfer.wire_state));
    return;
  }
  if (!posted_receives_.remove(transfer) && !awaiting_cts_.remove(transfer) &&
      !awaiting_data_.remove(transfer) && endpoint_) {
    endpoint_->withdraw(transfer);
  }
  transfer.fail(cancellation());
}

bool Connection::process_failures() {
  if (const Error* error = failure()) {
    Queue<Transfer> ended;
    for (MatchQueue<Transfer>* waiting : {&posted_receives_, &awaiting_cts_, &awaiting_data_}) {
      waiting->take_all(match_all, ended);
    }
    while (Transfer* transfer = ended.pop()) {
      end_with_failure(*transfer);
    }
    if (state_.listener != nullptr && !state_.lost_message &&
        !std::exchange(failure_is_reported_, true)) {
      state_.listener->hear_of_broken_connection(peer_id_, error->what());
    }
  }
  return !endpoint_ || endpoint_->process_failures();
}

}  // namespace stretto::ucp
