#include "proxy/inbox.h"

#include <algorithm>

namespace stretto::proxy {

void Inbox::add(const LabelHead& head, ConstBytes records,
                std::unique_ptr<Courier::Contents> contents) {
  if (dropped_) {
    return;
  }
  Arrival& arrival = arrivals_[head.number];
  arrival.records.resize(head.records);
  std::memcpy(arrival.records.data(), records.data(), head.records * sizeof(Record));
  arrival.phase = contents ? Phase::announced : Phase::placed;
  arrival.contents = std::move(contents);
}

bool Inbox::advance() {
  bool moved = false;
  for (auto& [number, arrival] : arrivals_) {
    const Phase before = arrival.phase;
    if (arrival.phase == Phase::announced) {
      land(arrival);
    }
    if (arrival.phase == Phase::landing && arrival.errand != Courier::Errand::open) {
      unpack(arrival);
    }
    if (arrival.phase == Phase::copying && stage_.has_ended(arrival.copied)) {
      stage_.give_back(arrival.buffer);
      arrival.phase = Phase::placed;
    }
    moved |= arrival.phase != before;
  }
  if (dropped_ && is_quiet()) {
    arrivals_.clear();
  }
  return moved;
}

void Inbox::land(Arrival& arrival) {
  const Record* last = nullptr;
  std::size_t bytes = 0;
  for (const Record& record : arrival.records) {
    if (record.carries_bytes()) {
      last = &record;
      bytes += record.amount;
    }
  }
  std::byte* place = nullptr;
  if (last != nullptr && last->amount == bytes &&
      stage_.is_needless_for(peer_, last->receiver_region, bytes)) {
    place = site_.address(last->receiver_region, last->receiver_offset);
    arrival.landed_in = site_.regions[last->receiver_region].kind;
  } else if (stage_.has_buffer()) {
    place = arrival.buffer = stage_.take_buffer();
  } else {
    return;
  }
  arrival.phase = Phase::landing;
  std::exchange(arrival.contents, nullptr)->land({place, bytes}, arrival.landed_in, arrival.errand);
  site_.tallies.received_bytes.add(bytes);
}

void Inbox::unpack(Arrival& arrival) {
  if (dropped_ || arrival.errand == Courier::Errand::failed) {
    stage_.give_back(arrival.buffer);
    arrival.phase = Phase::abandoned;
    return;
  }
  if (arrival.buffer == nullptr) {
    if (arrival.landed_in != MemoryKind::host) {
      site_.device->show_network_writes();
    }
    arrival.phase = Phase::placed;
    return;
  }
  const std::byte* from = arrival.buffer;
  for (const Record& record : arrival.records) {
    if (record.carries_bytes()) {
      stage_.copy(record.receiver_region,
                  site_.address(record.receiver_region, record.receiver_offset), from,
                  record.amount);
      from += record.amount;
    }
  }
  arrival.copied = stage_.start_copies();
  arrival.phase = Phase::copying;
}

std::optional<std::vector<Record>> Inbox::take_next() {
  const auto first = arrivals_.begin();
  if (dropped_ || first == arrivals_.end() || first->first != taken_ ||
      first->second.phase != Phase::placed) {
    return std::nullopt;
  }
  ++taken_;
  return std::move(arrivals_.extract(first).mapped().records);
}

void Inbox::drop() {
  dropped_ = true;
  std::erase_if(arrivals_,
                [](const auto& entry) { return entry.second.phase == Phase::announced; });
}

bool Inbox::is_quiet() const {
  return std::ranges::none_of(arrivals_, [](const auto& entry) {
    return entry.second.phase == Phase::landing || entry.second.phase == Phase::copying;
  });
}

}  // namespace stretto::proxy
