#include "components/tl/ucp/send_queue.h"

#include "components/tl/ucp/endpoint.h"

namespace stretto::ucp {

SendQueue::~SendQueue() {
  for (Queue<Entry>* entries : {&messages_, &bodies_}) {
    while (const Entry* entry = entries->pop()) {
      delete entry;
    }
  }
}

void SendQueue::push(const Header& header, ConstBytes payload, Transfer* transfer) {
  std::unique_ptr<Entry> entry(
      new Entry{{}, header, payload, transfer, payload.size() > longest_without_trailer});
  if (transfer == nullptr) {
    entry->own_payload = PooledArray<std::byte>(payload.size());
    copy(entry->own_payload.span(), payload);
    entry->rest = entry->own_payload.span();
  }
  (header.kind == MessageKind::fragment ? bodies_ : messages_).push(*entry.release());
}

void SendQueue::advance(Endpoint& endpoint) {
  while (!messages_.empty()) {
    if (!send_next(endpoint, messages_)) {
      return;
    }
  }
  // A fast reader would otherwise keep this rank from its own receives for a whole body.
  constexpr int most_fragments = 8;
  for (int sent = 0; sent < most_fragments && !bodies_.empty(); ++sent) {
    if (!send_next(endpoint, bodies_)) {
      return;
    }
  }
}

// Returns whether UCX had room.
bool SendQueue::send_next(Endpoint& endpoint, Queue<Entry>& entries) {
  Entry& entry = *entries.front();
  const ConstBytes part = entry.rest.first(std::min(entry.rest.size(), fragment_bytes));
  if (!endpoint.send_segment(entry.header, part, entry.needs_trailer ? nullptr : entry.transfer)) {
    return false;
  }
  if (!entry.needs_trailer) {
    delete entries.pop();
    return true;
  }
  ++entry.header.fragment;
  entry.rest = entry.rest.subspan(part.size());
  if (entry.rest.empty()) {
    entry.header.kind = MessageKind::trailer;
    entry.needs_trailer = false;
    return send_next(endpoint, entries);
  }
  return true;
}

// The peer counts on each entry. A whole message becomes an offer, which is withdrawn if accepted.
std::int64_t SendQueue::withdraw(const Transfer& transfer) noexcept {
  for (const Queue<Entry>* entries : {&messages_, &bodies_}) {
    for (Entry& entry : *entries) {
      if (entry.transfer != &transfer) {
        continue;
      }
      entry.transfer = nullptr;
      entry.needs_trailer = false;
      entry.rest = {};
      if (entry.header.kind == MessageKind::whole) {
        entry.header.kind = MessageKind::offer;
        entry.offer = {transfer.bytes};
        entry.rest = bytes_of(entry.offer);
        return cost_of(transfer.bytes);
      }
      if (entry.header.kind == MessageKind::fragment) {
        entry.header.kind = MessageKind::withdrawal;
      }
      return 0;
    }
  }
  return 0;
}

void SendQueue::abandon(std::string_view reason) {
  for (Queue<Entry>* entries : {&messages_, &bodies_}) {
    while (const std::unique_ptr<Entry> entry{entries->pop()}) {
      if (entry->transfer != nullptr) {
        entry->transfer->lose(reason);
      }
    }
  }
}

}  // namespace stretto::ucp
