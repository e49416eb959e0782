#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/steps.h"
#include "component/call.h"
#include "component/numbering.h"
#include "component/wire.h"
#include "select/algorithm.h"

namespace stretto {

class CoreTeam;
struct Record;
struct TaskFaultState;
class Team;
class Transport;
class TransportTeam;

// A task that can share a kernel with others of its transport team.
class STRETTO_EXPORT Batchable {
 public:
  // Enqueues the work of all of `batch`, whose next posts then only wait for its completion.
  virtual void enqueue_together(std::span<Batchable* const> batch) = 0;

 protected:
  ~Batchable() = default;
};

// A request: one call, with the algorithm chosen for it. A transport derives from this. A run is
// one execution of the request, from a post to its completion.
//
// The task, not the coroutine, owns whatever a peer or a device may still touch. On a timeout or a
// team failure the coroutine is not resumed: `close` is polled, and then the frame is destroyed.
class STRETTO_EXPORT Task : public ucc_coll_req, public Pooled, NonMovable {
 public:
  // `call` is the one that TransportTeam::make_task was given, which lasts as long as the task.
  Task(Team& team, Call& call)
      : ucc_coll_req{UCC_OPERATION_INITIALIZED}, team_(team), call_(call) {}
  virtual ~Task();

  Team& team() const { return team_; }
  const Call& call() const { return call_; }
  // The run's sequence number in its ordering domain and, in the default domain, a hash of the
  // calls up to it. Ranks agree on both until one captures a call: replays are not counted.
  std::uint32_t sequence() const { return sequence_; }
  std::uint32_t history_hash() const { return history_hash_; }
  std::uint64_t domain_key() const { return domain_key_; }
  // The envelope of this run's messages. Its sequence number skips the calls that a device runs
  // alone. In the default ordering domain its signature covers the earlier calls too, so that a
  // mismatch in a call that only sent is detected in the next call.
  Envelope envelope() const { return envelope_; }

  // The selector's choice. It is set once the task is made, and may change until `is_ready`.
  const TransportTeam& transport_team() const { return *transport_team_; }
  const Transport& transport() const { return *transport_; }
  const Algorithm& algorithm() const { return *algorithm_; }

  // Whether a run could start now. Until then a plain post is held back, with the later posts of
  // its ordering domain, and a stream-ordered post blocks.
  bool is_ready(bool on_stream) { return !may_start_late_ || poll_readiness(on_stream); }
  bool may_start_late() const { return may_start_late_; }

  // Runs the task as a part of `outer`, in place of a post. In the same team and ordering domain it
  // is the same call, and so shares the sequence number and envelope of `outer`. `outer` forwards
  // `close` and `list_awaited`.
  Steps run_inside(Task& outer);

  // Stops what is in flight. Returns true once nothing will touch the call's buffers any more. It
  // is polled after every run, whether that succeeded or failed.
  virtual bool close() noexcept { return true; }

  // Appends the team ranks that the run is waiting for, for error messages.
  virtual void list_awaited(std::vector<Rank>& /*ranks*/) const {}

  // A signature besides its envelope's, under which peers may send the messages of this run.
  virtual std::uint32_t second_signature() const { return envelope().signature; }

  // Whether `run` enqueues its work on `call().stream` before it first suspends.
  virtual bool follows_stream() const { return false; }

  // Whether the device runs the whole task, so that a peer's part may be the replay of a graph.
  virtual bool runs_on_device() const { return false; }

  // Whether the progress thread should advance the task: its caller may wait only for the stream.
  virtual bool runs_unattended() const { return false; }

  virtual Batchable* batchable() { return nullptr; }

  // Makes later runs stream-ordered on an engine's CUDA stream. The task must be ready.
  virtual void order_on(void* stream) { call_.stream = stream; }
  // Undoes `order_on`, for a plain post. A task that runs inner tasks must call this on them too.
  void order_plainly() { call_.stream = call_.named_stream; }

  // Such as "allreduce #3 on team 5f2a (tl/shm direct)".
  [[gnu::cold, gnu::noinline]] std::string describe() const;
  // Such as ", waiting for rank 3 (node07, pid 4242)", or nothing.
  [[gnu::cold, gnu::noinline]] std::string describe_awaited() const;
  // Why the latest run failed, or null.
  const Error* error() const;
  Record record() const;

  // False for a finalized task whose memory has not been reused.
  bool is_live() const { return mark_ == live_mark; }

  // Whether each run reads the buffers from the call, the task suits their present lengths, and it
  // holds nothing between runs that is worth freeing. The core may then cache it for another call.
  virtual bool is_reusable() const { return false; }
  // Called when such a task is about to be posted again.
  virtual void prefetch() const {}
  // For the core. A cached task is retired in place of being deleted, and revived by a later init.
  bool is_cached() const { return is_cached_; }
  void set_cached(bool is_cached) { is_cached_ = is_cached; }
  void retire();
  Call& revive();

 protected:
  // One run. Its first step happens inside post, unless the post is held back.
  virtual Steps run() = 0;

  // While `may_start_late` is set, `is_ready` calls `poll_readiness`, which must not block.
  void set_may_start_late(bool may) { may_start_late_ = may; }
  virtual bool poll_readiness(bool /*on_stream*/) { return true; }

  // Makes this task report the transport and algorithm of one that runs inside it.
  void report_choice_of(const Task& inner);

  // A run that spins for a short message can call `draft_success` to write its history record
  // meanwhile. If it then completes without suspending, and with nothing left for `close`, `run`
  // returns `end_as_drafted()`.
  void draft_success();
  Steps end_as_drafted() {
    ends_as_drafted_ = true;
    return {};
  }

  // A stream-ordered task of the default ordering domain calls this when its turn to use the wire
  // comes. The core assigns the envelopes of other tasks.
  void take_envelope();

  // Whether a fault check has found this run waiting.
  bool was_seen_waiting() const { return seen_waiting_at_ != 0; }

 private:
  friend class CoreTeam;
  friend class Scheduler;
  friend class StallWatch;

  static constexpr std::uint32_t live_mark = 0x6b736154;

  CoreTeam& core_team() const;
  void reset_run();
  void take_number();
  void begin() noexcept;
  // Takes the envelope in post order, and then calls `run`.
  Steps start();
  Steps start_in_turn(std::uint64_t ticket);
  Steps run_in_envelope();
  [[gnu::noinline]] void take_envelope_in_own_domain();
  // Returns the run's result once there is one, and UCC_INPROGRESS until then.
  ucc_status_t advance() noexcept;
  // A shorter way for a run that has ended as drafted. Returns false if `advance` is needed.
  bool complete_as_drafted();

  // late_start.cpp has these.
  [[gnu::cold, gnu::noinline]] Steps start_slowly();
  Steps start_when_ready();
  bool may_leave_queue();
  void predict_number(std::uint32_t earlier_posts);
  bool may_start_on_stream();

  // task_faults.cpp has these.
  TaskFaultState& fault_state();
  [[gnu::cold, gnu::noinline]] void drop_fault_state();
  [[gnu::cold, gnu::noinline]] void throw_team_error() const;
  [[gnu::cold, gnu::noinline]] void record_failure() noexcept;
  [[gnu::cold, gnu::noinline]] void stop_if_on_stream() const;
  std::vector<Rank> awaited() const;

  volatile std::uint32_t mark_ = live_mark;
  Team& team_;
  Call& call_;
  std::unique_ptr<Call> owned_call_;
  const Transport* transport_ = nullptr;
  const TransportTeam* transport_team_ = nullptr;
  const Algorithm* algorithm_ = nullptr;
  Steps steps_;
  std::uint64_t domain_key_ = 0;
  std::uint32_t sequence_ = 0;
  std::uint32_t history_hash_ = 0;
  Envelope envelope_;
  double seen_waiting_at_ = 0;  // When a fault check first found the run waiting, or zero.
  ucc_status_t result_ = UCC_INPROGRESS;
  bool is_cached_ = false;
  bool ends_as_drafted_ = false;
  bool may_start_late_ = false;
  bool is_held_back_ = false;  // It has been posted, and its run has not begun.
  bool was_refused_at_post_ = false;
  DeviceCalls device_calls_;  // The count at the run's start: the envelope may be taken later.
  double deadline_ = 0;
  TaskFaultState* fault_state_ = nullptr;  // Owned. Few tasks ever need it.
  Task* next_ = nullptr;
};

}  // namespace stretto
