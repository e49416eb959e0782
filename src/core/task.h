#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/steps.h"
#include "core/call.h"
#include "select/algorithm.h"

namespace stretto {

class Team;
class Transport;
class TransportTeam;

// A request: one call, with the algorithm chosen for it. A transport derives from this.
//
// The task, not the coroutine, owns whatever a peer or a device may still touch. On a timeout or a
// team failure the coroutine is not resumed: `close` is polled, and then the frame is destroyed.
class STRETTO_EXPORT Task : public ucc_coll_req, public Pooled, Pinned {
 public:
  // `call` is the one that TransportTeam::make_task was given, which lasts as long as the task.
  Task(Team& team, Call& call)
      : ucc_coll_req{UCC_OPERATION_INITIALIZED}, team_(team), call_(call) {}
  virtual ~Task();

  Team& team() const { return team_; }
  const Call& call() const { return call_; }
  // This run's number in its lane, the same on every rank.
  std::uint32_t sequence() const { return sequence_; }

  // These three are set once the task is made.
  const TransportTeam& transport_team() const { return *transport_team_; }
  const Transport& transport() const { return *transport_; }
  const Algorithm& algorithm() const { return *algorithm_; }

  // Runs the task inside another one, in place of a post. The outer task forwards `close` and
  // `list_awaited` to it.
  Steps run_nested();

  // Stops what is in flight. Returns true once nothing will touch the call's buffers any more.
  // It is polled after every run, good or bad.
  virtual bool close() noexcept { return true; }

  // Appends the team ranks that the run is waiting for, for error messages.
  virtual void list_awaited(std::vector<Rank>& /*ranks*/) const {}

  // Whether `run` enqueues its work on `call().stream` before it first suspends.
  virtual bool follows_stream() const { return false; }

  // Makes the runs from now on follow a CUDA stream.
  void order_on(void* stream) { call_.stream = stream; }

  // Such as "allreduce #3 on team 5f2a (tl/shm direct)".
  [[gnu::cold, gnu::noinline]] std::string describe() const;

 protected:
  // One run. Its first step happens inside post.
  virtual Steps run() = 0;

 private:
  friend class Scheduler;
  friend class Team;

  void check_team() const;
  void begin() noexcept;
  // Returns the run's result once there is one, and UCC_INPROGRESS until then.
  ucc_status_t advance() noexcept;
  [[gnu::cold, gnu::noinline]] void record_failure() noexcept;
  [[gnu::cold, gnu::noinline]] std::string describe_awaited() const;

  Team& team_;
  Call& call_;
  std::unique_ptr<Call> owned_call_;
  const Transport* transport_ = nullptr;
  const TransportTeam* transport_team_ = nullptr;
  const Algorithm* algorithm_ = nullptr;
  Steps steps_;
  std::uint32_t sequence_ = 0;
  ucc_status_t result_ = UCC_INPROGRESS;
  double deadline_ = 0;
  Task* next_ = nullptr;
};

}  // namespace stretto
