// The interface between the core and what it loads from lib/ucc.
//
// A transport has three levels: the Transport itself, one TransportContext in each context, and one
// TransportTeam in each team that it serves. The core calls the last two with the context entered,
// so they need no locks. Nothing here may communicate from a destructor, except to flush.
#pragma once

#include <bitset>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "component/am_transport.h"
#include "component/peer.h"
#include "component/proxy_device.h"
#include "component/task.h"
#include "config/setting.h"
#include "memory/heap.h"
#include "select/algorithm.h"

namespace stretto {

class Context;
class Copier;
class Wire;

// A loadable plug-in: a transport, or support for a kind of memory.
// Components are never unloaded or destroyed.
class STRETTO_EXPORT Component : NonMovable {
 public:
  virtual ~Component() = default;

  // A string literal in lower case, such as "shm".
  virtual std::string_view name() const = 0;

  // The core adds TL_<NAME>_TUNE and TL_<NAME>_LOG_LEVEL to the settings that a transport returns.
  virtual std::vector<const Setting*> settings() const { return {}; }
};

// Links a team's fault state to waits that belong to no task, such as those of a replayed graph.
// Its functions are called with the context entered, perhaps by the progress thread.
class STRETTO_EXPORT TeamWatcher : NonMovable {
 public:
  virtual ~TeamWatcher() = default;

  virtual void on_failure() noexcept {}
  // Called only on a team that outlives losses.
  virtual void on_loss(Rank /*rank*/) noexcept {}
  // Called by each fault check, to report what those waits found by Team::fail or Team::lose.
  virtual void report_faults() {}
};

// One step of a transport's set-up for device memory, deferred until a call needs it.
struct SetUpStep {
  // A string literal that identifies the step, and names it in messages.
  std::string_view activity;
  // Set if only this rank and `peer` take part in the step.
  std::optional<Rank> peer;
  // Whether the step begins with driver calls that synchronize the device, as loading a kernel
  // does. Such a step begins only when no staged call is blocking a stream.
  bool waits_for_device = false;

  bool operator==(const SetUpStep&) const = default;
};

// A set of the ranks of a team that can take ranks back.
using RankBits = std::bitset<512>;

// One membership of a team that masks. Each rendezvous that takes ranks back starts a new one.
struct Generation {
  std::uint64_t number = 0;
  RankBits admitted = {};    // The ranks that were masked before, or are new processes.
  bool uses_device = false;  // Some rank's transport `connects_devices`, so all must.
  // How long the next exchange waits before it masks a member. Each waits longer than the last, in
  // which a healthy member may still be waiting for a late one.
  std::function<double()> next_wait_seconds = {};
};

// A transport's state for one team. It makes the tasks.
class STRETTO_EXPORT TransportTeam : public TeamWatcher {
 public:
  // `prepare` is set-up that needs the other ranks, or that can fail on one of them. If
  // `needs_preparing`, all ranks run it. A rank whose part fails must still complete every
  // exchange, and throw afterwards. A vote then drops the transport on all ranks.
  virtual bool needs_preparing() const { return false; }
  virtual Steps prepare() { return {}; }
  // Returning false skips that vote, the only step of team creation in which all ranks wait for
  // each other. An exception from `prepare` then fails the team.
  virtual bool preparing_can_fail() const { return true; }

  // Must give the same answer on every rank, so it may look only at what ranks agree on. If the
  // answer depends on a missing set-up step, return true: it is called again after the step.
  virtual bool supports(const Algorithm& /*algorithm*/, const Call& /*call*/) const { return true; }

  // The next step that a supported call on device memory needs before `make_task`, if any.
  virtual std::optional<SetUpStep> missing_set_up(const Algorithm& /*algorithm*/,
                                                  const Call& /*call*/) const {
    return std::nullopt;
  }
  // Any thread may advance the returned coroutine, which may outlive `call`. An exception refuses
  // only that call, and the next call retries the step. So the step must fail the team itself if
  // ranks could then disagree.
  virtual Steps set_up(const SetUpStep& /*step*/, const Call& /*call*/) { return {}; }
  // Called for a call that must wait for set-up. Throws now what `make_task` would throw later, as
  // far as that can be known, since a later error in a plain post fails the team.
  virtual void check_arguments(Call& /*call*/) {}
  // Called repeatedly while a call that has been posted waits for set-up.
  virtual void note_waiting_post() {}

  // `algorithm` is one of the objects that Transport::algorithms listed.
  virtual std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) = 0;

  // The rest is for a team that masks.

  // Enqueues a copy of the mask to device memory. Returns false if the transport has no such mask.
  virtual bool copy_mask(std::int32_t* /*masked*/, void* /*stream*/) { return false; }
  // Whether the ranks' devices have been connected, so that graphs may rely on that.
  virtual bool connects_devices() const { return false; }
  // Blocks until the work that belongs to no task has ended. The context has not been entered.
  virtual void await_replays() const {}
  // The team is idle. It calls these two before and after it changes its key and its members.
  virtual void end_generation() {}
  virtual Steps begin_generation(const Generation& /*generation*/) { return {}; }
};

// A transport's state for one context: its connections and its address.
class STRETTO_EXPORT TransportContext : NonMovable {
 public:
  virtual ~TransportContext() = default;

  // What peers need in order to reach this context.
  virtual std::vector<std::byte> address() const { return {}; }

  // Called for each other context that has this transport, before any team holds both, and perhaps
  // again later. Throwing withdraws the transport on this rank, and the other ranks are told.
  virtual void meet(const Peer& /*peer*/) {}

  // Non-null if the transport carries messages.
  virtual Wire* wire() { return nullptr; }

  // For device channels. Each is null if the transport has no such thing. The first uses the NICs
  // nearest to `device`.
  virtual std::unique_ptr<ActiveMessageTransport> open_am_transport(
      const proxy::Device& /*device*/) {
    return nullptr;
  }
  virtual std::unique_ptr<proxy::Device> open_proxy_device() { return nullptr; }

  // Called periodically by ucc_context_progress or the progress thread, even with no task in
  // flight.
  virtual void background_progress() {}

  // Asks peers immediately, not lazily, to unmap the memory that this process has freed.
  virtual void unmap_freed_memory() {}
  // Whether some peer has yet to unmap that memory, and is able to.
  virtual bool awaits_unmapping() const { return false; }

  // Must be local and cheap: MPI makes a team for every communicator. It returns null to refuse
  // the team, but only for a reason that every member sees.
  virtual std::unique_ptr<TransportTeam> join(Team& team) = 0;
};

// A transport layer (TL): its algorithms, default scores and settings.
class STRETTO_EXPORT Transport : public Component {
 public:
  // The default score. A call goes to the highest-scoring transport that supports it.
  virtual std::uint32_t score() const = 0;

  // The objects are static. The first for an operation is its default.
  virtual std::vector<const Algorithm*> algorithms() const = 0;

  // Further defaults, as TUNE rules. The user's rules override them.
  virtual std::string default_tuning(const TeamShape& /*shape*/) const { return {}; }

  virtual bool serves(const TeamShape& /*shape*/) const { return true; }

  // Whether its contexts have a wire. Teams need one such transport in order to form.
  virtual bool carries_messages() const { return false; }

  // Returns null, with no log, if the machine lacks what the transport needs. An exception also
  // disables the transport, and logs a warning.
  virtual std::unique_ptr<TransportContext> open(Context& context, const Logger& log) const = 0;
};

// Support for a kind of device memory. It is thread-safe.
class STRETTO_EXPORT MemoryComponent : public Component, public SlabSource {
 public:
  // The kind of memory that its slabs hold.
  virtual MemoryKind kind() const = 0;

  // False if the machine has no driver for it. This must not initialise the device.
  virtual bool available() = 0;

  // Nullopt for memory that is not this component's. It is on the path of every MPI call.
  virtual std::optional<MemoryKind> classify(const void* pointer) = 0;

  // A copier for the device that holds `sample`, or else for the thread's current device. Null if
  // the component cannot copy.
  virtual std::shared_ptr<Copier> open_copier(const void* /*sample*/) { return nullptr; }
};

// For a component that is linked into the program. Call it before reading any configuration.
STRETTO_EXPORT void register_component(Component& component);

}  // namespace stretto
