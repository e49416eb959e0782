#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "component/channel.h"
#include "component/component.h"
#include "topo/grouping.h"

namespace stretto {

class Config;

// The fault state that every poll reads. A team shares it with its sub-teams.
struct TeamHealth {
  std::atomic<bool> is_troubled = false;
  bool outlives_losses = false;
  std::atomic<const Error*> failure = nullptr;
};

// A UCC team as its transports see it: the ranks, a wire that reaches them all, and the state of
// its faults. CoreTeam implements it.
class STRETTO_EXPORT Team : NonMovable {
 public:
  virtual ~Team() = default;

  Context& context() const { return context_; }
  Rank rank() const { return rank_; }
  Rank size() const { return static_cast<Rank>(members_.size()); }
  Group everyone() const { return {.rank = rank_, .size = size()}; }
  // Identifies the team: equal on all its members, and different for every other team.
  std::uint64_t key() const { return key_; }
  const Peer& peer(Rank rank) const { return *members_[rank]; }
  const Grouping& nodes() const { return nodes_; }
  const TeamShape& shape() const { return shape_; }
  bool is_subteam() const { return root_ != this; }

  std::optional<Rank> rank_of(std::uint64_t peer_id) const;
  // Such as "rank 3 (node07, pid 4242)".
  std::string describe(Rank rank) const;

  // The context's settings, with the sections of ucc.conf that are for this team.
  virtual const Config& config() const = 0;
  // Those of a transport's algorithms that the user's TUNE rules for this team name.
  virtual std::vector<const Algorithm*> algorithms_named_by_rules(
      const Transport& transport) const = 0;

  // The best wire that reaches every member.
  Wire& wire() const;
  // The best wire that all of `ranks` have, or null. Those ranks hold the same addresses, and so
  // make the same choice.
  virtual Wire* best_wire_among(std::span<const Rank> ranks) const = 0;
  // A channel to all members for set-up traffic, apart from every call's messages. Channels that
  // are open at once need different topics or rounds.
  Channel service_channel(std::string_view topic, std::uint32_t round = 0);
  // A service channel with an explicit envelope, for use before the team has a key.
  Channel service_channel(const Envelope& envelope);

  // Makes the task of the best algorithm that supports the call, or fails with
  // UCC_ERR_NOT_SUPPORTED. It waits for no other rank.
  virtual std::unique_ptr<Task> make_task(std::unique_ptr<Call> call) = 0;

  // A team of some ranks of this one, this rank among them. When either fails, so does the other.
  virtual std::unique_ptr<Team> make_subteam(std::span<const Rank> ranks) = 0;
  // Makes a new team usable. All members pass one `key`: a sub-team mixes its purpose into its
  // parent's.
  virtual Steps form(std::uint64_t key) = 0;

  // Fails every outstanding and later request with `error`, on all ranks. The first cause is kept.
  // `fail` and `failure` are thread-safe.
  virtual void fail(const Error& error) = 0;
  // Null while the team is healthy.
  const Error* failure() const { return health_->failure.load(std::memory_order_acquire); }
  // Like `fail`, for an error that may only be the effect of another rank's failure. If that rank's
  // fault report has arrived, it becomes the cause instead.
  void fail_unless_told(const Error& error);

  // Notes that a member has died, cannot be reached or is masked, and tells the other ranks.
  // That fails the team, unless it outlives losses: then only its next collective does.
  virtual void lose(Rank rank, std::string_view how) = 0;
  // The same for a member that this rank cannot reach, which may be this rank's own fault. So a
  // rank that is being admitted masks itself, and not one that was serving.
  virtual void lose_contact(Rank rank, std::string_view how) { lose(rank, how); }
  virtual bool has_lost(Rank rank) const = 0;
  std::vector<Rank> lost_ranks() const;
  bool outlives_losses() const { return health_->outlives_losses; }
  // Whether the team has failed or lost a rank.
  bool is_troubled() const { return health_->is_troubled.load(std::memory_order_acquire); }
  // Throws if the team has failed, or has lost a rank and `may_lack_ranks` is false.
  virtual void check(bool may_lack_ranks = false) const = 0;

  // The team's transports are watchers already. Any other watcher keeps the team in use.
  virtual void watch(TeamWatcher& watcher) = 0;
  virtual void unwatch(TeamWatcher& watcher) = 0;

  // Once this rank has captured a call in a graph, its sequence numbers may differ from its peers'.
  virtual void note_capture(const Call& call) = 0;
  virtual bool has_captured() const = 0;

  // How each transport orders this team's collectives on a device's streams, so that one can wait
  // for another's. Only the transports of that device know the type.
  std::vector<const void*>& stream_orders() { return stream_orders_; }

 protected:
  Team(Context& context, std::vector<const Peer*> members, Rank rank);

  Context& context_;
  Team* root_ = this;
  const TeamHealth* health_ = nullptr;
  std::vector<const Peer*> members_;
  Rank rank_;
  Grouping nodes_;
  TeamShape shape_;
  std::uint64_t key_ = 0;
  Wire* wire_ = nullptr;
  std::vector<const void*> stream_orders_;
};

}  // namespace stretto
