// Propagates a fault that one rank finds to its whole team, and detects faults that no call sees.
#pragma once

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "faults/stall_watch.h"

namespace stretto {

// A context's fault handling: it runs the periodic checks, and exchanges fault reports with peers.
// The caller has entered the context.
class Watchdog final : public FaultMonitor {
 public:
  explicit Watchdog(CoreContext& context);

  PeerWatch& peers() { return peers_; }

  void add_peers(const std::shared_ptr<const AddressTable>& address_table) override {
    peers_.add_peers(address_table);
  }
  void monitor(const Peer& peer) override { peers_.monitor(peer); }

  void add_team(CoreTeam& team) override;
  void note_key(CoreTeam& team) override;
  void remove_team(CoreTeam& team) override;
  void retire_key(CoreTeam& team) override;

  void check_faults() override;
  void read_control_messages() override;
  void broadcast_faults() override;
  void reject_all(std::uint64_t domain_key) override;

  void hear(const ControlMessage& control) override;
  void hear_of_broken_connection(std::uint64_t peer_id, std::string_view reason) override;
  bool rejects(std::uint64_t sender_id, const Envelope& envelope) override;

 private:
  using TeamsByKey = std::unordered_multimap<std::uint64_t, CoreTeam*>;

  // What is needed to answer a peer that still waits in a destroyed team.
  struct Destroyed {
    std::uint64_t key = 0;
    Rank rank = 0;
    bool has_captured = false;
    DomainTable counters;
    Refusals refusals;
  };

  static bool never_made(Destroyed& team, const ControlMessage& stall);
  void watch_neighbours(const CoreTeam& team);
  void reject_messages_of(CoreTeam& team);
  void answer_for_destroyed_teams();
  void act_on(const ControlMessage& control, const TeamsByKey& teams);
  void apply(CoreTeam& team, const ControlMessage& control);
  void count_absences(CoreTeam& team, double grace_seconds);
  void announce(CoreTeam& team);
  void announce_losses(CoreTeam& team, bool after_failure);
  template <class Visit>
  void for_each_watcher(const CoreTeam& team, Visit visit) const;
  void tell_members(const CoreTeam& team, const ControlMessage& control);

  CoreContext& context_;
  PeerWatch peers_;
  StallWatch stalls_;
  std::vector<CoreTeam*> teams_;
  std::size_t keyed_teams_ = 0;            // Live teams that have a key, not counting sub-teams.
  std::array<Destroyed, 64> destroyed_{};  // A ring of the latest destroyed teams.
  std::size_t destroyed_count_ = 0;
  std::vector<ControlMessage> unread_;
  std::vector<ControlMessage> stalls_in_unknown_teams_;
  std::deque<ControlMessage> about_unknown_teams_;  // Such a team may yet form here.
  std::unordered_set<std::uint64_t> dead_domain_keys_;
  std::deque<std::uint64_t> dead_domain_keys_by_age_;
};

}  // namespace stretto
