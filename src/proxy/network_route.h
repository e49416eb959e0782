#pragma once

#include "proxy/inbox.h"
#include "proxy/outbox.h"
#include "proxy/route.h"

namespace stretto::proxy {

// Put, get, signal and flush as parcels between two proxies.
class NetworkRoute final : public Route, Courier::Recipient {
 public:
  NetworkRoute(Site& site, std::unique_ptr<Courier> courier);
  ~NetworkRoute() override { hang_up(); }

  void connect(Rank peer, ConstBytes address);
  // Stops the network for good, whatever is in flight. No other call may follow.
  void hang_up();

  bool take(const fifo::Command& command, Word position) override;
  bool advance() override;
  void finish() override;
  bool has_finished() const override;
  void drop(Rank peer) override;
  bool is_quiet(Rank peer) const override;

 private:
  struct Link {
    Link(NetworkRoute& route, Rank peer)
        : peer(peer),
          outbox(route.site_, *route.courier_, route.outward_, peer),
          inbox(route.site_, route.inward_, peer) {}

    Rank peer;
    Outbox outbox;
    Inbox inbox;
    std::size_t open_gets = 0;
    bool listed = false;  // In `busy_`.
    bool has_left = false;
    bool dropped = false;
  };

  void on_parcel(ConstBytes label, std::unique_ptr<Courier::Contents> contents) override;
  void on_unreachable(Rank peer, std::string_view reason) override;
  Link& wake(Rank peer);
  bool advance(Link& link);
  void act_on(Link& link, const Record& record);

  Site& site_;
  std::unique_ptr<Courier> courier_;
  Stage outward_;
  Stage inward_;
  std::vector<std::unique_ptr<Link>> links_;  // By rank, and null for the peers of other routes.
  std::deque<Link*> busy_;                    // An idle peer costs nothing.
  bool finishing_ = false;
};

}  // namespace stretto::proxy
