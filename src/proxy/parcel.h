// What proxies send each other.
//
// A parcel's label lists records, and its contents are the bytes of those that carry any, back to
// back. The receiver places bytes in whatever order parcels come. It acts on the other records in
// the order they were sent, and only when all bytes before them are in place.
#pragma once

#include <array>

#include "core/courier.h"
#include "proxy/board.h"

namespace stretto::proxy {

enum class RecordKind : std::uint8_t {
  put,
  answer,  // A put that ends a get.
  get,
  signal,
  flush,
  flushed,  // It follows the answers to earlier gets.
  farewell,
};

struct Record {
  bool carries_bytes() const { return kind == RecordKind::put || kind == RecordKind::answer; }

  RecordKind kind;
  std::uint8_t sender_region = 0;
  std::uint8_t receiver_region = 0;
  std::uint8_t unused = 0;
  std::uint32_t signal = 0;
  Word sender_offset = 0;
  Word receiver_offset = 0;
  Word amount = 0;  // Bytes, what a signal adds, or the position of a flush.
};

struct LabelHead {
  Rank sender;
  std::uint32_t records;  // With none, the parcel is only a receipt and has no number.
  std::uint64_t number;   // Counts from zero for each pair of ranks.
  std::uint64_t receipt;  // How many of the receiver's parcels the sender has dealt with.
};

struct Label {
  static constexpr std::size_t most_records =
      (Courier::longest_label - sizeof(LabelHead)) / sizeof(Record);

  bool is_full() const { return head.records == most_records; }
  std::span<const Record> records() const { return std::span(room).first(head.records); }
  ConstBytes bytes() const { return bytes_of(*this).first(sizeof head + records().size_bytes()); }

  LabelHead head;
  std::array<Record, most_records> room;
};

// How many parcels a rank may send past the last receipt.
inline constexpr std::uint64_t parcel_window = 64;

}  // namespace stretto::proxy
