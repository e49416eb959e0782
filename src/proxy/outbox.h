#pragma once

#include <deque>

#include "proxy/parcel.h"
#include "proxy/stage.h"

namespace stretto::proxy {

// Turns the records for one peer into parcels, and sends them. Long puts are cut into pieces, and
// short ones share a parcel. Several are under way at once, so staging overlaps with sending.
class Outbox : NonMovable {
 public:
  Outbox(Site& site, Courier& courier, Stage& stage, Rank peer)
      : site_(site), courier_(courier), stage_(stage), peer_(peer) {}

  void add(const Record& record);
  std::size_t backlog() const { return waiting_.size(); }

  // The peer has dealt with that many parcels of this rank's.
  void note_receipt(std::uint64_t parcels) { receipted_ = std::max(receipted_, parcels); }
  // The reverse. The receipt goes with the next parcel, or by itself if it is urgent or overdue.
  void owe_receipt(std::uint64_t parcels, bool urgent);

  bool advance();
  bool has_work() const { return !waiting_.empty() || !parcels_.empty() || receipt_is_due_; }
  bool is_all_receipted() const { return waiting_.empty() && receipted_ == packed_; }

  // Sends nothing more but receipts.
  void drop();
  bool is_quiet() const { return parcels_.empty(); }

 private:
  struct Parcel {
    Label label;
    ConstBytes contents;
    MemoryKind kind = MemoryKind::host;
    std::byte* buffer = nullptr;
    Copier::Ticket staged = 0;
    std::optional<Courier::Errand> errand;  // Set once it is sent.
  };

  bool goes_direct(const Record& record) const;
  bool can_pack() const;
  void pack();
  bool pack_bytes(Parcel& parcel);
  Record take_piece(std::size_t most_bytes);
  bool send_staged();
  bool send_receipt();
  bool clear_sent();

  Site& site_;
  Courier& courier_;
  Stage& stage_;
  Rank peer_;
  std::deque<Record> waiting_;
  std::deque<Parcel> parcels_;
  std::uint64_t packed_ = 0;
  std::uint64_t receipted_ = 0;
  std::uint64_t receipt_owed_ = 0;
  std::uint64_t receipt_sent_ = 0;
  bool receipt_is_due_ = false;
  LabelHead receipt_{};
  Courier::Errand receipt_errand_ = Courier::Errand::done;
  bool dropped_ = false;
};

}  // namespace stretto::proxy
