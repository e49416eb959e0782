#include "proxy/network_route.h"

#include <algorithm>

namespace stretto::proxy {
namespace {

using fifo::Verb;

Record transfer_record(RecordKind kind, const fifo::Command& command) {
  return {.kind = kind,
          .sender_region = static_cast<std::uint8_t>(command.own_region),
          .receiver_region = static_cast<std::uint8_t>(command.peer_region),
          .sender_offset = command.own_offset,
          .receiver_offset = command.peer_offset,
          .amount = command.amount};
}

Record answer_to(const Record& get) {
  return {.kind = RecordKind::answer,
          .sender_region = get.receiver_region,
          .receiver_region = get.sender_region,
          .sender_offset = get.receiver_offset,
          .receiver_offset = get.sender_offset,
          .amount = get.amount};
}

}  // namespace

NetworkRoute::NetworkRoute(Site& site, std::unique_ptr<Courier> courier)
    : site_(site),
      courier_(std::move(courier)),
      outward_(site, *courier_, site.staging.bytes().first(site.staging.bytes().size() / 2)),
      inward_(site, *courier_, site.staging.bytes().last(site.staging.bytes().size() / 2)),
      links_(site.team.size()) {
  courier_->deliver_to(*this);
}

// Parcels that have not landed go before the courier, and the courier before open errands.
void NetworkRoute::hang_up() {
  for (const std::unique_ptr<Link>& link : links_) {
    if (link) {
      link->inbox.drop();
    }
  }
  courier_.reset();
}

void NetworkRoute::connect(Rank peer, ConstBytes address) {
  links_[peer] = std::make_unique<Link>(*this, peer);
  courier_->connect(peer, address);
}

NetworkRoute::Link& NetworkRoute::wake(Rank peer) {
  Link& link = *links_[peer];
  if (!std::exchange(link.listed, true)) {
    busy_.push_back(&link);
  }
  return link;
}

bool NetworkRoute::take(const fifo::Command& command, Word position) {
  constexpr std::size_t most_backlog = 4096;
  Link& link = wake(command.peer);
  if (link.outbox.backlog() + link.open_gets >= most_backlog) {
    return false;
  }
  if (command.verb == Verb::flush) {
    link.outbox.add({.kind = RecordKind::flush, .amount = position});
  } else if (command.verb == Verb::signal) {
    link.outbox.add(
        {.kind = RecordKind::signal, .signal = command.signal, .amount = command.amount});
  } else if (command.amount != 0) {
    const bool is_get = command.verb == Verb::get;
    link.outbox.add(transfer_record(is_get ? RecordKind::get : RecordKind::put, command));
    link.open_gets += is_get ? 1 : 0;
  }
  if (command.verb == Verb::put_with_signal) {
    link.outbox.add({.kind = RecordKind::signal, .signal = command.signal, .amount = 1});
  }
  return true;
}

void NetworkRoute::on_parcel(ConstBytes label, std::unique_ptr<Courier::Contents> contents) {
  LabelHead head{};
  std::memcpy(&head, label.data(), sizeof head);
  site_.tallies.received_bytes.add(label.size());
  Link& link = wake(head.sender);
  link.outbox.note_receipt(head.receipt);
  if (head.records != 0) {
    link.inbox.add(head, label.subspan(sizeof head), std::move(contents));
  }
}

void NetworkRoute::on_unreachable(Rank peer, std::string_view reason) {
  // Two ranks that close at once may each miss the other's farewell.
  const bool expected = finishing_ || links_[peer]->has_left;
  site_.departures.push_back({peer, expected ? std::nullopt : std::optional(std::string(reason))});
}

// Links take turns at going first, since those that do get the staging buffers.
bool NetworkRoute::advance() {
  bool moved = courier_->poll();
  moved |= outward_.poll();
  moved |= inward_.poll();
  for (std::size_t turns = busy_.size(); turns > 0; --turns) {
    Link& link = *busy_.front();
    busy_.pop_front();
    moved |= advance(link);
    link.listed = link.outbox.has_work() || link.inbox.has_work();
    if (link.listed) {
      busy_.push_back(&link);
    }
  }
  if (busy_.size() > 1) {
    busy_.push_back(busy_.front());
    busy_.pop_front();
  }
  return moved;
}

bool NetworkRoute::advance(Link& link) {
  bool moved = link.inbox.advance();
  while (const std::optional<std::vector<Record>> records = link.inbox.take_next()) {
    for (const Record& record : *records) {
      act_on(link, record);
    }
    link.outbox.owe_receipt(link.inbox.taken(), link.has_left);
    moved = true;
  }
  return link.outbox.advance() || moved;
}

void NetworkRoute::act_on(Link& link, const Record& record) {
  switch (record.kind) {
    case RecordKind::put:
      break;
    case RecordKind::answer:
      --link.open_gets;
      break;
    case RecordKind::get:
      link.outbox.add(answer_to(record));
      break;
    case RecordKind::signal:
      site_.board.add_signal(link.peer, record.signal, record.amount);
      break;
    case RecordKind::flush:
      link.outbox.add({.kind = RecordKind::flushed, .amount = record.amount});
      break;
    case RecordKind::flushed:
      site_.board.set_flushed(link.peer, record.amount);
      break;
    case RecordKind::farewell:
      link.has_left = true;
      site_.departures.push_back({link.peer});
      break;
  }
}

void NetworkRoute::finish() {
  finishing_ = true;
  for (const std::unique_ptr<Link>& link : links_) {
    if (link) {
      wake(link->peer).outbox.add({.kind = RecordKind::farewell});
    }
  }
}

bool NetworkRoute::has_finished() const {
  return std::ranges::all_of(links_, [](const std::unique_ptr<Link>& link) {
    return !link || link->dropped || link->outbox.is_all_receipted();
  });
}

// A peer that has said farewell waits for its receipt, and then hangs up by itself.
void NetworkRoute::drop(Rank peer) {
  Link& link = wake(peer);
  link.dropped = true;
  link.outbox.drop();
  link.inbox.drop();
  if (!link.has_left) {
    courier_->disconnect(peer);
  }
}

bool NetworkRoute::is_quiet(Rank peer) const {
  return links_[peer]->outbox.is_quiet() && links_[peer]->inbox.is_quiet();
}

}  // namespace stretto::proxy
