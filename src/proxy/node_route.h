#pragma once

#include <deque>
#include <map>

#include "proxy/copier.h"
#include "proxy/neighbours.h"
#include "proxy/route.h"

namespace stretto::proxy {

// Copies straight to and from the neighbours' regions, and writes signals to their boards once the
// copies have ended. Their own proxies take no part.
class NodeRoute final : public Route {
 public:
  NodeRoute(Site& site, std::map<Rank, Neighbour> neighbours);

  bool take(const fifo::Command& command, Word position) override;
  bool advance() override;
  void finish() override {}
  bool has_finished() const override { return steps_.empty() && copier_.open_batches() == 0; }
  void drop(Rank peer) override;
  bool is_quiet(Rank peer) const override;

 private:
  struct Link {
    Neighbour neighbour;
    Copier::Ticket last_copy = 0;
    bool visiting = false;
    bool dropped = false;
  };

  // A signal or a flush, which waits for the copies before it.
  struct Step {
    Copier::Ticket after;
    bool is_flush;
    Rank peer;
    std::uint32_t signal;
    Word value;  // A signal's amount, or a flush's position.
  };

  Board& board_of(Link& link) { return link.neighbour.board ? *link.neighbour.board : site_.board; }
  bool copy(Link& link, const fifo::Command& command);
  bool take_due_steps();

  Site& site_;
  Rank rank_;
  std::map<Rank, Link> links_;
  Copier copier_;
  std::deque<Step> steps_;
};

}  // namespace stretto::proxy
