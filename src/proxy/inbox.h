#pragma once

#include <map>

#include "proxy/parcel.h"
#include "proxy/stage.h"

namespace stretto::proxy {

// Puts the bytes of one peer's parcels in place, and gives the parcels back in the order they were
// sent.
class Inbox : NonMovable {
 public:
  Inbox(Site& site, Stage& stage, Rank peer) : site_(site), stage_(stage), peer_(peer) {}

  // `records` is the rest of the label.
  void add(const LabelHead& head, ConstBytes records, std::unique_ptr<Courier::Contents> contents);

  bool advance();
  bool has_work() const { return !arrivals_.empty(); }

  // The records of the next parcel, if its bytes and all earlier ones are in place.
  std::optional<std::vector<Record>> take_next();
  std::uint64_t taken() const { return taken_; }

  // Begins no more landings or copies.
  void drop();
  bool is_quiet() const;

 private:
  enum class Phase : std::uint8_t { announced, landing, copying, placed, abandoned };

  struct Arrival {
    std::vector<Record> records;
    std::unique_ptr<Courier::Contents> contents;
    Phase phase = Phase::announced;
    Courier::Errand errand = Courier::Errand::open;
    std::byte* buffer = nullptr;
    MemoryKind landed_in = MemoryKind::host;
    Copier::Ticket copied = 0;
  };

  void land(Arrival& arrival);
  void unpack(Arrival& arrival);

  Site& site_;
  Stage& stage_;
  Rank peer_;
  std::map<std::uint64_t, Arrival> arrivals_;  // By number.
  std::uint64_t taken_ = 0;
  bool dropped_ = false;
};

}  // namespace stretto::proxy
