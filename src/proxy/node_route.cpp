#include "proxy/node_route.h"

namespace stretto::proxy {

using fifo::Verb;

NodeRoute::NodeRoute(Site& site, std::map<Rank, Neighbour> neighbours)
    : site_(site), rank_(site.team.rank()), copier_(*site.device) {
  for (auto& [peer, neighbour] : neighbours) {
    links_[peer].neighbour = std::move(neighbour);
  }
}

bool NodeRoute::take(const fifo::Command& command, Word position) {
  constexpr std::size_t most_steps = 4096;
  constexpr std::size_t most_batches = 8;
  if (steps_.size() >= most_steps || copier_.open_batches() > most_batches) {
    return false;
  }
  Link& link = links_.at(command.peer);
  const bool moves_data = command.verb != Verb::signal && command.amount != 0;
  if (moves_data && !copy(link, command)) {
    return false;  // The next advance reports that the peer has gone.
  }
  if (command.verb == Verb::flush) {
    steps_.push_back({link.last_copy, true, command.peer, 0, position});
  } else if (command.verb == Verb::signal || command.verb == Verb::put_with_signal) {
    steps_.push_back({link.last_copy, false, command.peer, command.signal,
                      command.verb == Verb::signal ? command.amount : 1});
  }
  return true;
}

bool NodeRoute::copy(Link& link, const fifo::Command& command) {
  link.visiting = link.visiting || board_of(link).begin_visit(rank_);
  if (!link.visiting) {
    return false;
  }
  std::byte* const own = site_.address(command.own_region, command.own_offset);
  std::byte* const peers = link.neighbour.regions[command.peer_region] + command.peer_offset;
  if (command.verb == Verb::get) {
    copier_.add(own, peers, command.amount);
  } else {
    copier_.add(peers, own, command.amount);
  }
  link.last_copy = copier_.ticket();
  site_.tallies.copied_bytes.add(command.amount);
  return true;
}

bool NodeRoute::advance() {
  copier_.start();
  const bool copied = copier_.poll();
  const bool stepped = take_due_steps();
  for (auto& [peer, link] : links_) {
    if (link.visiting && copier_.has_ended(link.last_copy)) {
      board_of(link).end_visit(rank_);
      link.visiting = false;
    }
    if (!link.dropped && board_of(link).is_barred(rank_)) {
      site_.departures.push_back({peer});
    }
  }
  return copied || stepped;
}

bool NodeRoute::take_due_steps() {
  const std::size_t before = steps_.size();
  for (; !steps_.empty() && copier_.has_ended(steps_.front().after); steps_.pop_front()) {
    const Step& step = steps_.front();
    if (step.is_flush) {
      site_.board.set_flushed(step.peer, step.value);
    } else {
      board_of(links_.at(step.peer)).add_signal(rank_, step.signal, step.value);
    }
  }
  return steps_.size() != before;
}

void NodeRoute::drop(Rank peer) {
  links_.at(peer).dropped = true;
  std::erase_if(steps_, [peer](const Step& step) { return step.peer == peer; });
  site_.board.bar(peer);
}

bool NodeRoute::is_quiet(Rank peer) const {
  return !links_.at(peer).visiting && !site_.board.is_visiting(peer);
}

}  // namespace stretto::proxy
