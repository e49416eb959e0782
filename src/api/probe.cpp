// Tells the caller whose messages wait for a receive.
#include <stretto/request.h>

#include <algorithm>

#include "api/handles.h"
#include "api/translate.h"

using namespace stretto;
using namespace stretto::api;

namespace {

// A listener that takes the watchdog's place for one scan of a wire, and drops no message.
class Probe final : public ControlListener {
 public:
  Probe(const CoreTeam& team, const RequestOrder& order, ucc_coll_id_t tag, std::uint8_t* arrived)
      : team_(team), order_(order), tag_(tag), arrived_(arrived) {}

  void scan(Wire& wire) {
    watchdog_ = std::exchange(wire.listener, this);
    wire.scan_unexpected();
    wire.listener = watchdog_;
  }

  void hear(const ControlMessage& control) override { watchdog_->hear(control); }
  void hear_of_broken_connection(std::uint64_t peer_id, std::string_view reason) override {
    watchdog_->hear_of_broken_connection(peer_id, reason);
  }

  // A wire goes through one sender's messages at a time.
  bool rejects(std::uint64_t sender_id, const Envelope& envelope) override {
    if (std::exchange(sender_id_, sender_id) != sender_id) {
      sender_ = team_.rank_of(sender_id);
      domain_key_ = sender_ ? domain_key_of(*sender_) : 0;
    }
    if (sender_ && envelope.domain_key == domain_key_) {
      arrived_[*sender_] = 1;
    }
    return false;
  }

 private:
  std::uint64_t domain_key_of(Rank sender) const {
    ucc_coll_args_t message{};
    message.mask = UCC_COLL_ARGS_FIELD_ACTIVE_SET | UCC_COLL_ARGS_FIELD_TAG;
    message.coll_type = UCC_COLL_TYPE_BCAST;
    message.tag = tag_;
    message.active_set = {sender, std::int64_t{team_.rank()} - sender, 2};
    return mix(team_.key(), domain_of_refused(message, team_, order_));
  }

  const CoreTeam& team_;
  const RequestOrder& order_;
  ucc_coll_id_t tag_;
  std::uint8_t* arrived_;
  ControlListener* watchdog_ = nullptr;
  std::optional<std::uint64_t> sender_id_;
  std::optional<Rank> sender_;
  std::uint64_t domain_key_ = 0;
};

}  // namespace

STRETTO_EXPORT ucc_status_t stretto_team_probe(ucc_team_h team, ucc_coll_id_t tag,
                                               uint8_t* arrived) {
  return guarded(__func__, [&] {
    CoreTeam& formed = team_of(team);
    std::fill_n(&not_null(arrived, "arrived"), formed.size(), 0);
    const Context::Entered entered(formed.context());
    // With no receive posted, only this takes in what has come.
    formed.core_context().progress_transports();
    Probe probe(formed, team->order, tag, arrived);
    for (Wire* wire : formed.core_context().wires()) {
      probe.scan(*wire);
    }
  });
}
