#include "faults/peer_watch.h"

#include <algorithm>
#include <cmath>

#include "base/clock.h"
#include "config/core_settings.h"
#include "core/context.h"

namespace stretto {
namespace {

constexpr double longest_between_pings = 1;
constexpr double pings_per_timeout = 8;

}  // namespace

PeerWatch::PeerWatch(CoreContext& context)
    : context_(context),
      timeout_(context.config().get(settings::peer_timeout)),
      last_ping_at_(now()),
      last_check_at_(last_ping_at_) {}

void PeerWatch::add_peers(const std::shared_ptr<const AddressTable>& address_table) {
  const Location& here = context_.self().location;
  for (const Peer& peer : address_table->peers) {
    Known& known = known_[peer.id];
    if (!known.peer) {
      known.peer = {address_table, &peer};
      if (peer.index != 0 && peer.location.node == here.node && peer.location.pid != here.pid) {
        known.process.emplace(peer.location.pid).has_exited();  // Takes hold of it while it lives.
        local_.push_back(&known);
      }
    }
  }
}

bool PeerWatch::tell(const Peer& peer, ControlMessage control) {
  const Known& known = known_.at(peer.id);
  if (known.absence || peer.index == 0) {
    return false;
  }
  control.sender = context_.self().id;
  for (const TransportInstance& open : context_.transports()) {
    Wire* wire = open.context->wire();
    if (wire != nullptr && peer.address(open.transport->name()) && wire->notify(peer, control)) {
      return true;
    }
  }
  return false;
}

void PeerWatch::reply_to(const ControlMessage& question, const ControlMessage& answer) {
  tell(*known_.at(question.sender).peer, answer);
}

void PeerWatch::monitor(const Peer& peer) {
  Known& known = known_.at(peer.id);
  if (std::exchange(known.is_pinged, true) || !tell(peer, {.kind = ControlMessage::Kind::ping})) {
    return;
  }
  // It will watch back, and this context may be gone before its first ping is read.
  add_watcher(known);
  if (peer.location.node != context_.self().location.node) {
    pinged_.push_back(&known);
  }
}

void PeerWatch::add_watcher(Known& known) {
  if (!std::exchange(known.is_watching, true)) {
    watching_.push_back(&known);
  }
}

// The sender may be ahead of this rank in the bootstrap that makes them peers.
void PeerWatch::hear(const ControlMessage& control) {
  Known& known = known_[control.sender];
  known.silent_seconds = 0;
  if (control.kind == ControlMessage::Kind::ping) {
    add_watcher(known);
    known.awaits_answer = true;
  } else if (control.kind == ControlMessage::Kind::pong ||
             control.kind == ControlMessage::Kind::leaving) {
    known.has_left = control.kind == ControlMessage::Kind::leaving;
  } else {
    return;
  }
  known.must_say_leaving = true;
  if (known.absence) {
    known.absence->is_death = true;  // Its last message was read after its exit was seen.
  }
}

void PeerWatch::answer(Known& known) {
  if (known.peer) {
    known.awaits_answer = false;
    tell(*known.peer,
         {.kind = at_work_ ? ControlMessage::Kind::pong : ControlMessage::Kind::leaving});
  }
}

void PeerWatch::set_at_work(bool at_work) {
  if (std::exchange(at_work_, at_work) != at_work) {
    publish_leaving(!at_work);
    if (!at_work && !watching_.empty()) {
      context_.progress_transports();
    }
    // One that has left has no team with this context, and may be closing its connections.
    for (Known* known : std::vector(watching_)) {
      if (at_work || !known->has_left) {
        answer(*known);
      }
    }
  }
}

void PeerWatch::publish_leaving(bool said) const {
  for (Wire* wire : context_.wires()) {
    wire->publish_leaving(said);
  }
}

void PeerWatch::note_broken_connection(std::uint64_t id, std::string_view reason) {
  Known& known = known_[id];
  miss(known, std::string(reason), now(), known.must_say_leaving);
}

void PeerWatch::miss(Known& known, std::string how, double since, bool is_death) {
  if (!known.absence) {
    known.absence = {std::move(how), since, is_death};
    misses_any_ = true;
  }
}

void PeerWatch::check_faults() {
  const double last_seen = std::exchange(last_check_at_, now());
  for (Known* known : local_) {
    if (!known->absence && known->process->has_exited()) {
      miss(*known, "its process has exited", last_seen, known->must_say_leaving);
    }
    if (known->absence) {
      known->process.reset();  // A team may outlive any number of processes.
    }
  }
  std::erase_if(local_, [](const Known* known) { return known->absence.has_value(); });
  for (Known* known : watching_) {
    if (known->awaits_answer) {
      answer(*known);
    }
  }
  const double interval = std::min(longest_between_pings, timeout_ / pings_per_timeout);
  const double elapsed = last_check_at_ - last_ping_at_;
  if (elapsed >= interval && at_work_ && !std::isinf(timeout_)) {
    last_ping_at_ = last_check_at_;
    // A long gap means that this process was stopped, perhaps with the whole job.
    ping(std::min(elapsed, 2 * interval));
  }
}

void PeerWatch::ping(double seconds_since_last) {
  for (Known* known : pinged_) {
    if (known->has_left || known->absence) {
      continue;
    }
    known->silent_seconds += seconds_since_last;
    if (known->silent_seconds > timeout_) {
      miss(*known, fmt::format("it has not answered for {} s (UCC_PEER_TIMEOUT)", timeout_), 0,
           true);
    }
    tell(*known->peer, {.kind = ControlMessage::Kind::ping});
  }
}

PeerWatch::Absence* PeerWatch::absence_of(const Peer& peer) {
  Known& known = known_.at(peer.id);
  return known.absence && !known.has_left ? &*known.absence : nullptr;
}

}  // namespace stretto
