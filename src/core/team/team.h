#pragma once

#include <memory>
#include <vector>

#include "component/team.h"
#include "core/context.h"
#include "core/team/call_order.h"
#include "core/team/failure_state.h"
#include "core/team/history.h"
#include "core/team/refusals.h"
#include "core/team/selection.h"

namespace stretto {

// The implementation of Team. It makes tasks, and owns the parts that they use: the selection of
// transports, the order of calls, the failure state, the history and the refusals.
class STRETTO_EXPORT CoreTeam final : public Team {
 public:
  // `members` point into `address_table`. The team cannot be used until `form` has completed.
  CoreTeam(CoreContext& context, std::shared_ptr<const AddressTable> address_table,
           std::vector<const Peer*> members, Rank rank);
  ~CoreTeam() override;

  CoreContext& core_context() const { return core_of(context_); }
  // The team that the user created: this one, or the one of which it is a sub-team.
  CoreTeam& root() const { return static_cast<CoreTeam&>(*root_); }
  const std::shared_ptr<const AddressTable>& address_table() const { return address_table_; }

  const Selection& selection() const { return selection_; }
  CallOrder& order() { return order_; }
  FailureState& failure_state() const { return root().own_failure_state_; }
  History& history() { return history_; }
  Refusals& refusals() { return refusals_; }
  // Null unless the context can detect device memory, so that staging costs other machines nothing.
  Staging* staging() const { return staging_.get(); }

  const Config& config() const override;
  std::vector<const Algorithm*> algorithms_named_by_rules(
      const Transport& transport) const override;
  Wire* best_wire_among(std::span<const Rank> ranks) const override;
  std::unique_ptr<Team> make_subteam(std::span<const Rank> ranks) override;
  Steps form(std::uint64_t key) override;

  std::unique_ptr<Task> make_task(std::unique_ptr<Call> call) override;
  // For a choice that needs no set-up. If `choice` is null, stages the call or throws.
  std::unique_ptr<Task> make_chosen_task(const Candidate* choice, Call& call);
  static void record_choice(Task& task, const Selection::Member& member,
                            const Algorithm& algorithm);
  // Makes the task own its call, and keep the team in use.
  std::unique_ptr<Task> adopt(std::unique_ptr<Task> task, std::unique_ptr<Call> call);
  void note_task_made() { ++live_tasks_; }
  void note_task_destroyed() { --live_tasks_; }

  bool is_in_use() const { return live_tasks_ > 0 || !watchers_.empty(); }
  // Whether a transport has been set up for device memory, and so frees some at destruction.
  bool uses_device() const { return root().uses_device_; }
  void note_device_use() { root().uses_device_ = true; }

  // Makes later posts fail on this rank alone.
  void close() { is_closed_ = has_slow_start_ = true; }
  bool is_closed() const { return is_closed_; }
  bool compares_arguments() const { return compares_arguments_; }
  // Whether `is_closed` or `compares_arguments` holds.
  bool has_slow_start() const { return has_slow_start_; }

  void note_capture(const Call& call) override;
  bool has_captured() const override { return root().has_captured_; }

  // team_faults.cpp has the rest.

  void fail(const Error& error) override;
  void lose(Rank rank, std::string_view how) override;
  void lose_contact(Rank rank, std::string_view how) override;
  bool has_lost(Rank rank) const override;
  [[gnu::cold, gnu::noinline]] void check(bool may_lack_ranks = false) const override;
  void log_history_once();

  void watch(TeamWatcher& watcher) override { watchers_.push_back(&watcher); }
  void unwatch(TeamWatcher& watcher) override { std::erase(watchers_, &watcher); }
  std::vector<TeamWatcher*> all_watchers() const;
  // Calls every watcher's `report_faults` now, ahead of the next fault check.
  void collect_faults();

  // Tells the transports of an idle team, and of its sub-teams, that `restart` will follow.
  void end_generation();
  // Starts an idle team afresh under another key, with no loss and no failure. The caller keeps
  // `members` alive.
  void restart(std::uint64_t key, std::vector<const Peer*> members);

  // Records a refused call. A peer that waits in a call which only this rank refused fails the
  // team. Unless the caller `goes_on` calling progress, a thread is started to answer peers.
  [[gnu::cold, gnu::noinline]] void note_refusal(std::uint64_t domain, const Error& cause,
                                                 bool goes_on = false);

 private:
  [[gnu::cold, gnu::noinline]] std::unique_ptr<Task> stage_or_refuse(Call& call);
  [[gnu::cold, gnu::noinline]] void trace(const Task& task) const;

  std::shared_ptr<const AddressTable> address_table_;
  bool has_slow_start_ = false;
  bool compares_arguments_ = false;
  bool is_closed_ = false;
  bool has_captured_ = false;
  bool uses_device_ = false;
  std::size_t live_tasks_ = 0;
  FailureState own_failure_state_;
  std::vector<CoreTeam*> subteams_;  // Of a root, at any depth.
  CallOrder order_;
  Selection selection_{*this};
  std::unique_ptr<Staging> staging_;
  std::vector<TeamWatcher*> watchers_;
  Refusals refusals_;
  History history_;
};

inline CoreTeam& core_of(Team& team) { return static_cast<CoreTeam&>(team); }
inline CoreTeam& Task::core_team() const { return core_of(team_); }

}  // namespace stretto
