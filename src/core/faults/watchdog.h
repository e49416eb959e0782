// Makes a fault that one rank finds known to all of its team, and looks for those that no call
// sees.
#pragma once

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "core/faults/stall_watch.h"

namespace stretto {

// A context's fault handling: it runs the periodic checks, and exchanges fault reports with peers.
// The caller has entered the context.
class Watchdog final : public ControlListener, NonMovable {
 public:
  explicit Watchdog(Context& context);

  PeerWatch& peers() { return peers_; }

  // A team calls these when it is made, when it has its key, and when it is destroyed.
  void add_team(Team& team);
  void note_key(Team& team);
  void remove_team(Team& team);

  void check_faults();
  // These two are parts of a fault check. Neither touches a transfer, and the first sends nothing.
  void read_control_messages();
  void broadcast_faults();

  void hear(const ControlMessage& control) override;
  void hear_of_broken_connection(std::uint64_t peer_id, std::string_view reason) override;
  bool rejects(std::uint64_t sender_id, const Envelope& envelope) override;
  // For messages that nobody will receive any more.
  void reject_all(std::uint64_t domain_key);

 private:
  using TeamsByKey = std::unordered_multimap<std::uint64_t, Team*>;

  struct Destroyed {
    std::uint64_t key = 0;
    Rank rank = 0;
    bool has_captured = false;
    DomainCounters next_in_order;
    std::unordered_map<std::uint64_t, DomainCounters> next_in_domain;
    Refusals refusals;
  };

  bool never_made(const Destroyed& team, const ControlMessage& stall) const;
  void watch_neighbours(const Team& team);
  void answer_for_destroyed_teams();
  void act_on(const ControlMessage& control, const TeamsByKey& teams);
  void apply(Team& team, const ControlMessage& control);
  void count_absences(Team& team, double grace_seconds);
  void announce(Team& team);
  void announce_losses(Team& team, bool after_failure);
  template <class Visit>
  void for_each_watcher(const Team& team, Visit visit) const;
  void tell_members(const Team& team, const ControlMessage& control);

  Context& context_;
  PeerWatch peers_;
  StallWatch stalls_;
  std::vector<Team*> teams_;
  std::size_t keyed_teams_ = 0;
  std::array<Destroyed, 64> destroyed_{};  // The latest.
  std::size_t destroyed_count_ = 0;
  std::vector<ControlMessage> unread_;
  std::vector<ControlMessage> stalls_in_unknown_teams_;
  std::deque<ControlMessage> about_unknown_teams_;  // Such a team may yet form here.
  std::unordered_set<std::uint64_t> dead_domain_keys_;
  std::deque<std::uint64_t> dead_domain_keys_by_age_;
};

}  // namespace stretto
