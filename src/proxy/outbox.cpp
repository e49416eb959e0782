#include "proxy/outbox.h"

namespace stretto::proxy {
namespace {

// A quarter of the buffers, so that a stalled peer leaves the others some.
constexpr std::size_t most_parcels = Stage::buffers / 4;

bool continues(const Record& last, const Record& next) {
  if (last.kind != next.kind) {
    return false;
  }
  if (next.kind == RecordKind::signal) {
    return last.signal == next.signal;
  }
  return next.kind == RecordKind::put && last.sender_region == next.sender_region &&
         last.receiver_region == next.receiver_region &&
         last.sender_offset + last.amount == next.sender_offset &&
         last.receiver_offset + last.amount == next.receiver_offset;
}

}  // namespace

void Outbox::add(const Record& record) {
  if (!waiting_.empty() && continues(waiting_.back(), record)) {
    waiting_.back().amount += record.amount;
  } else if (!dropped_) {
    waiting_.push_back(record);
  }
}

void Outbox::owe_receipt(std::uint64_t parcels, bool urgent) {
  receipt_owed_ = parcels;
  receipt_is_due_ |= urgent || receipt_owed_ - receipt_sent_ >= parcel_window / 2;
}

bool Outbox::advance() {
  bool moved = false;
  for (; can_pack(); moved = true) {
    pack();
  }
  moved |= send_staged();
  moved |= send_receipt();
  return clear_sent() || moved;
}

bool Outbox::goes_direct(const Record& record) const {
  return stage_.is_needless_for(peer_, record.sender_region,
                                std::min(record.amount, stage_.buffer_bytes()));
}

bool Outbox::can_pack() const {
  if (waiting_.empty() || parcels_.size() == most_parcels ||
      packed_ - receipted_ == parcel_window) {
    return false;
  }
  return !waiting_.front().carries_bytes() || goes_direct(waiting_.front()) || stage_.has_buffer();
}

void Outbox::pack() {
  Parcel& parcel = parcels_.emplace_back();
  Label& label = parcel.label;
  label.head = {.sender = site_.team.rank(), .number = packed_++};
  while (!waiting_.empty() && !label.is_full()) {
    if (!waiting_.front().carries_bytes()) {
      label.room[label.head.records++] = waiting_.front();
      waiting_.pop_front();
    } else if (!pack_bytes(parcel)) {
      break;
    }
  }
  if (parcel.buffer != nullptr) {
    parcel.staged = stage_.start_copies();
  }
}

// Returns false if the first waiting record must start another parcel.
bool Outbox::pack_bytes(Parcel& parcel) {
  const std::size_t filled = parcel.contents.size();
  const std::size_t room = stage_.buffer_bytes() - filled;
  const bool direct = goes_direct(waiting_.front());
  if (filled != 0 && (direct || parcel.buffer == nullptr || waiting_.front().amount > room)) {
    return false;
  }
  if (filled == 0 && !direct && !stage_.has_buffer()) {
    return false;
  }
  const Record piece = parcel.label.room[parcel.label.head.records++] = take_piece(room);
  const std::byte* const source = site_.address(piece.sender_region, piece.sender_offset);
  if (direct) {
    parcel.contents = {source, piece.amount};
    parcel.kind = site_.regions[piece.sender_region].kind;
  } else {
    parcel.buffer = filled == 0 ? stage_.take_buffer() : parcel.buffer;
    stage_.copy(piece.sender_region, parcel.buffer + filled, source, piece.amount);
    parcel.contents = {parcel.buffer, filled + piece.amount};
  }
  return true;
}

Record Outbox::take_piece(std::size_t most_bytes) {
  Record& rest = waiting_.front();
  Record piece = rest;
  if (rest.amount <= most_bytes) {
    waiting_.pop_front();
    return piece;
  }
  piece.kind = RecordKind::put;
  piece.amount = most_bytes;
  rest.sender_offset += most_bytes;
  rest.receiver_offset += most_bytes;
  rest.amount -= most_bytes;
  return piece;
}

bool Outbox::send_staged() {
  bool sent = false;
  for (Parcel& parcel : parcels_) {
    if (parcel.errand || !stage_.has_ended(parcel.staged)) {
      continue;
    }
    sent = true;
    if (dropped_) {
      parcel.errand = Courier::Errand::failed;
      continue;
    }
    parcel.label.head.receipt = receipt_sent_ = receipt_owed_;
    receipt_is_due_ = false;
    courier_.send(peer_, parcel.label.bytes(), parcel.contents, parcel.kind,
                  parcel.errand.emplace());
    site_.tallies.sent_bytes.add(parcel.label.bytes().size() + parcel.contents.size());
  }
  return sent;
}

bool Outbox::send_receipt() {
  if (!receipt_is_due_ || receipt_errand_ == Courier::Errand::open) {
    return false;
  }
  receipt_ = {.sender = site_.team.rank(), .receipt = receipt_sent_ = receipt_owed_};
  receipt_is_due_ = false;
  courier_.send(peer_, bytes_of(receipt_), {}, MemoryKind::host, receipt_errand_);
  site_.tallies.sent_bytes.add(sizeof receipt_);
  return true;
}

bool Outbox::clear_sent() {
  const std::size_t before = parcels_.size();
  while (!parcels_.empty() &&
         parcels_.front().errand.value_or(Courier::Errand::open) != Courier::Errand::open) {
    stage_.give_back(parcels_.front().buffer);
    parcels_.pop_front();
  }
  return parcels_.size() != before;
}

void Outbox::drop() {
  dropped_ = true;
  waiting_.clear();
}

}  // namespace stretto::proxy
