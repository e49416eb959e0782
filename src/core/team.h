#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/channel.h"
#include "core/component.h"
#include "topo/grouping.h"

namespace stretto {

class Context;
struct Roster;
class ScoreTable;
struct OpenTransport;

// The ranks of a collective, with the transports that all of them can use.
class STRETTO_EXPORT Team : Pinned {
 public:
  // `members` point into `roster`. The team cannot be used until `form` has ended.
  Team(Context& context, std::shared_ptr<const Roster> roster, std::vector<const Peer*> members,
       Rank rank);
  // A team of some ranks of `parent`, this one among them. When either fails, so does the other.
  Team(Team& parent, std::span<const Rank> ranks);
  ~Team();

  // Votes on the transports and builds the score table. All members pass one `key`, which no other
  // team has: a sub-team mixes its purpose into its parent's.
  Steps form(std::uint64_t key);

  Context& context() const { return context_; }
  Rank rank() const { return rank_; }
  Rank size() const { return static_cast<Rank>(members_.size()); }
  Group everyone() const { return {.rank = rank_, .size = size()}; }
  std::uint64_t key() const { return key_; }
  const Peer& peer(Rank rank) const { return *members_[rank]; }
  const std::shared_ptr<const Roster>& roster() const { return roster_; }
  const Grouping& nodes() const { return nodes_; }
  const TeamShape& shape() const { return shape_; }

  // Such as "rank 3 (node07, pid 4242)".
  std::string describe(Rank rank) const;

  // Asks the candidates for the call, best first. Fails with UCC_ERR_NOT_SUPPORTED if none takes
  // it.
  std::unique_ptr<Task> make_task(std::unique_ptr<Call> owned_call);
  std::unique_ptr<Task> make_task(Call&& call) {
    return make_task(std::make_unique<Call>(std::move(call)));
  }

  // The best wire that reaches every member.
  Wire& wire() const;

  // A channel to all members for set-up traffic, apart from every call's messages. Channels that
  // are open at once need different topics or rounds.
  Channel service_channel(std::string_view topic, std::uint32_t round = 0);
  // The same under any label, for use before the team has a key.
  Channel service_channel(const Envelope& envelope);

  // Ends every open and later request with `error`. The first cause is kept.
  void fail(const Error& error);
  // Null while the team is healthy.
  const Error* failure() const { return root_->failure_.get(); }

  bool is_subteam() const { return root_ != this; }
  // Returns how many there were before.
  std::uint32_t count_persistent_call() { return persistent_calls_++; }
  std::size_t live_tasks() const { return live_tasks_; }

 private:
  friend class Task;

  struct Member {
    const OpenTransport* open;
    std::unique_ptr<TransportTeam> team;
  };

  void find_common_transports();
  bool all_favour(const OpenTransport& open) const;
  Steps prepare(Member& member);
  Steps vote_on_prepared();
  void build_score_table();
  [[gnu::cold, gnu::noinline]] void trace(const Task& task) const;
  std::uint32_t take_sequence(std::uint64_t lane) {
    return lane == 0 ? next_sequence_++ : take_sequence_in(lane);
  }
  [[gnu::noinline]] std::uint32_t take_sequence_in(std::uint64_t lane);

  Context& context_;
  Team* root_ = this;
  std::shared_ptr<const Roster> roster_;
  std::vector<const Peer*> members_;
  Rank rank_;
  Grouping nodes_;
  TeamShape shape_;
  std::uint64_t key_ = 0;
  Wire* wire_ = nullptr;
  std::unique_ptr<Error> failure_;
  std::uint32_t next_sequence_;
  std::unordered_map<std::uint64_t, std::uint32_t> next_in_lane_;
  std::uint32_t persistent_calls_ = 0;
  std::size_t live_tasks_ = 0;
  const ScoreTable* scores_ = nullptr;
  std::vector<Member> transports_;
};

}  // namespace stretto
