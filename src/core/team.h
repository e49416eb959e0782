#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/channel.h"
#include "core/component.h"
#include "core/faults/refusals.h"
#include "topo/grouping.h"

namespace stretto {

class Config;
class Context;
struct AddressTable;
class StagingSelector;
class ScoreTable;
struct Candidate;
struct TransportInstance;

// The ranks of a collective, with the transports that all of them can use.
class STRETTO_EXPORT Team : NonMovable {
 public:
  // `members` point into `address_table`. The team cannot be used until `form` has ended.
  Team(Context& context, std::shared_ptr<const AddressTable> address_table,
       std::vector<const Peer*> members, Rank rank);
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
  const std::shared_ptr<const AddressTable>& address_table() const { return address_table_; }
  const Grouping& nodes() const { return nodes_; }
  const TeamShape& shape() const { return shape_; }
  // The context's settings, with the sections of ucc.conf that are for this team.
  const Config& config() const;

  std::optional<Rank> rank_of(std::uint64_t peer_id) const;
  // Such as "rank 3 (node07, pid 4242)".
  std::string describe(Rank rank) const;

  // Asks the candidates for the call, best first. Fails with UCC_ERR_NOT_SUPPORTED if none takes
  // it.
  std::unique_ptr<Task> make_task(std::unique_ptr<Call> owned_call);
  std::unique_ptr<Task> make_task(Call&& call) {
    return make_task(std::make_unique<Call>(std::move(call)));
  }

  // What a TUNE rule has chosen for a one-sided alltoallv. Null if none asks for that meaning.
  // Fails if only the rule of a transport that this team lacks does.
  const Candidate* one_sided_choice(MemoryKind memory) const;
  std::unique_ptr<Task> make_task(const Candidate& choice, std::unique_ptr<Call> owned_call);

  // The best wire that reaches every member.
  Wire& wire() const;

  // A channel to all members for set-up traffic, apart from every call's messages. Channels that
  // are open at once need different topics or rounds.
  Channel service_channel(std::string_view topic, std::uint32_t round = 0);
  // The same under any label, for use before the team has a key.
  Channel service_channel(const Envelope& envelope);

  // Ends every open and later request with `error`, on all ranks. The first cause is kept.
  // Any thread may call these two.
  void fail(const Error& error);
  // Null while the team is healthy.
  const Error* failure() const { return root_->failure_.load(std::memory_order_acquire); }

  // For a watcher's finding that may only be the effect of another rank's failure. That rank's own
  // account, if it has come, is taken as the cause.
  void fail_unless_told(const Error& error);

  // Notes that a member has died, cannot be reached or is masked, and tells the other ranks.
  // That fails the team, unless it outlives losses: then only its next collective does.
  void lose(Rank rank, std::string_view how);
  bool has_lost(Rank rank) const;
  std::vector<Rank> lost_ranks() const;
  void outlive_losses() { root_->outlives_losses_ = true; }
  bool outlives_losses() const { return root_->outlives_losses_; }
  // Whether it has failed or lost a rank.
  bool is_troubled() const { return root_->troubled_.load(std::memory_order_acquire); }
  // Fails if it has failed, or has lost a rank and `may_lack_ranks` is false.
  [[gnu::cold, gnu::noinline]] void check(bool may_lack_ranks = false) const;

  // Makes later posts fail on this rank alone.
  void close() { is_closed_ = has_slow_start_ = true; }

  // Its transports watch it already. A team with another watcher is in use.
  void watch(TeamWatcher& watcher) { watchers_.push_back(&watcher); }
  void unwatch(TeamWatcher& watcher) { std::erase(watchers_, &watcher); }
  bool is_in_use() const { return live_tasks_ > 0 || !watchers_.empty(); }
  // Asks the watchers at once what the next fault check would.
  void collect_faults();

  void log_history_once();
  const History& history() const { return history_; }

  // These two follow a caller's init. Peers that wait in a call which only this rank has refused
  // fail the team. Unless the caller `goes_on` making progress, a thread is started to tell them.
  [[gnu::cold, gnu::noinline]] void note_refusal(std::uint64_t domain, const Error& cause,
                                                 bool goes_on = false);
  void note_init(std::uint64_t domain) { refusals_.note_init(domain); }
  // Whether a posted call has yet to take its envelope.
  bool has_late_starters() const { return late_starters_ != 0; }
  const Refusals& refusals() const { return refusals_; }

  // Null unless the context can tell device memory.
  StagingSelector* staging_selector() const { return staging_selector_.get(); }

  bool is_subteam() const { return root_ != this; }
  // The caller's team, of which this one may be a part.
  Team& root() const { return *root_; }
  // An ordering domain that has counters is cleared if the team fails.
  [[gnu::noinline]] DomainCounters& counters_of(std::uint64_t domain);

  // Once this rank has captured a call in a graph, its calls' numbers may differ from its peers'.
  void note_capture() { root_->has_captured_ = true; }
  bool has_captured() const { return root_->has_captured_; }

 private:
  friend class Watchdog;
  friend class StagingSelector;
  friend class Task;

  struct Loss {
    Rank rank;
    std::string how;
    bool follows_failure;  // And so is not its cause: a rank may well end on hearing of a failure.
    bool announced = false;
  };

  struct Member {
    const TransportInstance* open;
    std::unique_ptr<TransportTeam> team;
  };

  [[gnu::noinline]] std::unique_ptr<Task> make_average_task(std::unique_ptr<Call> owned_call);
  void find_common_transports();
  bool all_accept(const TransportInstance& open) const;
  Steps prepare(Member& member);
  Steps vote_on_prepared();
  void build_score_table();
  std::vector<TeamWatcher*> all_watchers() const;
  [[gnu::cold, gnu::noinline]] void trace(const Task& task) const;

  Context& context_;
  Team* root_ = this;
  std::shared_ptr<const AddressTable> address_table_;
  std::vector<const Peer*> members_;
  Rank rank_;
  Grouping nodes_;
  TeamShape shape_;
  std::uint64_t key_ = 0;
  Wire* wire_ = nullptr;
  std::uint64_t ordered_domain_key_ = 0;
  std::atomic<bool> troubled_ = false;
  bool has_slow_start_ = false;  // Whether a post must look at the next two.
  bool compares_arguments_ = false;
  bool is_closed_ = false;
  bool has_captured_ = false;
  bool outlives_losses_ = false;
  bool failure_is_announced_ = false;
  bool failure_is_logged_ = false;
  std::atomic<const Error*> failure_ = nullptr;  // Owned.
  std::vector<Loss> losses_;
  std::vector<TeamWatcher*> watchers_;
  std::uint32_t history_hash_ = 0;
  DomainCounters next_in_order_;
  std::uint32_t envelope_history_hash_ = 0;
  std::uint32_t late_starters_ = 0;  // The staging selector counts them.
  std::unordered_map<std::uint64_t, DomainCounters> next_in_domain_;
  std::size_t live_tasks_ = 0;
  const ScoreTable* scores_ = nullptr;
  Refusals refusals_;
  History history_;
  std::vector<Member> transports_;
  std::shared_ptr<StagingSelector> staging_selector_;
};

}  // namespace stretto
