// What the core asks of the layers above it: src/faults, src/staging and src/profile.
#pragma once

#include <memory>

#include "component/control_message.h"
#include "component/task.h"
#include "core/address.h"

namespace stretto {

class CoreContext;

// Finds a context's faults and tells its peers of them. The caller has entered the context.
class FaultMonitor : public ControlListener, NonMovable {
 public:
  virtual ~FaultMonitor() = default;

  virtual void add_peers(const std::shared_ptr<const AddressTable>& address_table) = 0;
  // Starts to ping a peer for which the context is waiting.
  virtual void monitor(const Peer& peer) = 0;

  // A team calls these when it is made, when it has its key, and when it is destroyed.
  virtual void add_team(CoreTeam& team) = 0;
  virtual void note_key(CoreTeam& team) = 0;
  virtual void remove_team(CoreTeam& team) = 0;
  // For a team that is about to take another key, and then calls `note_key` again.
  virtual void retire_key(CoreTeam& team) = 0;

  virtual void check_faults() = 0;
  // Two parts of a fault check. Neither touches a transfer, and reading sends nothing.
  virtual void read_control_messages() = 0;
  virtual void broadcast_faults() = 0;

  // Drops the unexpected messages with that domain key from now on: nobody will receive them.
  virtual void reject_all(std::uint64_t domain_key) = 0;
};

// Runs a team's collectives on device memory through host transports.
class Staging : NonMovable {
 public:
  virtual ~Staging() = default;

  // For a user's collective. `kind_is_known` is false if `call` has no bytes and names no kind.
  virtual std::unique_ptr<Task> make_task(std::unique_ptr<Call> call, bool kind_is_known) = 0;
  // For a call that no transport takes. Null if it cannot be staged either.
  virtual std::unique_ptr<Task> stage(Call& call) = 0;
  virtual void note_capture(const Call& call) = 0;
};

// A plainly posted, staged call that has yet to enqueue the copies of its later chunks.
class PendingCopies : NonMovable {
 public:
  // Called before a stream is held, since the progress thread then enqueues nothing.
  virtual void enqueue_all() = 0;

 protected:
  ~PendingCopies() = default;
};

// Records a context's calls for the profile of the job. The caller has entered the context.
class Profile : NonMovable {
 public:
  virtual ~Profile() = default;

  virtual void add_peers(const std::shared_ptr<const AddressTable>& address_table) = 0;
  virtual void note_post(const Task& task) = 0;
  virtual void note_end(const Task& task, bool succeeded, double time) = 0;

  // Takes in the profiles of ranks that have ended. `hear` does not call into a wire.
  virtual void hear(const ControlMessage& offer) = 0;
  virtual void background_progress() = 0;

  // Makes this rank's part of the report, unless it has been made. Every wait is bounded.
  virtual void finish(bool job_failed) noexcept = 0;
};

// The factories of FaultMonitor and Staging, which the API layer gives to each context.
struct Layers {
  std::unique_ptr<FaultMonitor> (*make_fault_monitor)(CoreContext& context);
  std::unique_ptr<Staging> (*make_staging)(CoreTeam& team);
};

}  // namespace stretto
