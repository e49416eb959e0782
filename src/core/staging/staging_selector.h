#pragma once

#include <list>

#include "core/staging/kind_round.h"
#include "core/team.h"

namespace stretto {

// In these a rank may have no bytes while others have some.
constexpr bool may_hide_kind(Op op) {
  return op == Op::alltoallv || op == Op::gatherv || op == Op::scatterv;
}

// Takes a team's collectives between memory kinds. A team has one only if its context can tell
// device memory, so other machines pay nothing for it.
//
// A call on device memory that no transport takes is staged: it runs as the host call that it would
// be on pinned copies. Its peers cannot tell, so their buffers may be anywhere.
class StagingSelector : NonMovable {
 public:
  explicit StagingSelector(Team& team);
  ~StagingSelector();

  // For a caller's collective. `kind_is_known` is false if it has no bytes and names no kind.
  [[gnu::noinline]] std::unique_ptr<Task> make_task(std::unique_ptr<Call> call, bool kind_is_known);

  // The rest is for Team, Task and the tasks that wrap another.

  static bool can_stage(const Call& call);
  [[gnu::noinline]] std::unique_ptr<Task> stage(std::unique_ptr<Call> call);

  // Transports rely on tasks starting in the order of their posts. So while one waits for its
  // stream or its kind, this is how the later ones run.
  [[gnu::noinline]] Steps run_behind_late_starters(Task& task);

  // A place in that order. Only a failure of the team leaves it untaken.
  std::uint64_t queue_up();
  bool is_next(std::uint64_t place) const { return place == places_left_; }
  void leave_queue();

  // A GPU call must not pass one that may turn out to be for the GPU too, so it blocks for them.
  void count_undecided(int change);
  [[gnu::noinline]] void await_decisions();
  std::unique_ptr<Task> make_decided(const Call& call, MemoryKind kind);
  bool is_deciding() const { return is_deciding_; }

  // A replay tells no peer its kind, so the rounds end on all ranks when one captures such a call.
  STRETTO_EXPORT void note_capture(const Call& call);
  bool rounds_are_over();

  // Runs `inner` under the sequence number that `outer` took at its post.
  static Steps run_inside(const Task& outer, Task& inner);
  // Makes `outer` report the transport and algorithm of `inner`.
  static void label(Task& outer, const Task& inner);

 private:
  bool must_agree_on_kind(const Call& call) const;
  std::shared_ptr<KindRound> tell_kind(MemoryKind kind);
  void drop_ended_rounds() noexcept;
  std::unique_ptr<Task> adopt(std::unique_ptr<Task> task, std::unique_ptr<Call> call);
  Steps run_in_turn(Task& task, std::uint64_t place);

  Team& team_;
  bool mixes_memory_;
  std::uint64_t places_given_ = 0;
  std::uint64_t places_left_ = 0;
  int undecided_ = 0;
  bool is_deciding_ = false;
  bool rounds_are_over_ = false;
  std::uint32_t rounds_begun_ = 0;
  std::list<std::shared_ptr<KindRound>> open_rounds_;
};

// Each is in a file of its name.
std::unique_ptr<Task> make_staged_task(Team& team, Call& call);
std::unique_ptr<Task> make_device_copy_task(Team& team, Call& call);
std::unique_ptr<Task> make_undecided_task(Team& team, Call& call, std::shared_ptr<KindRound> round);

}  // namespace stretto
