#include "proxy/proxy.h"

#include <pthread.h>

#include <algorithm>

#include "base/clock.h"
#include "base/thread.h"
#include "core/context.h"
#include "proxy/at_exit.h"
#include "proxy/placement.h"
#include "proxy/refusals.h"

namespace stretto::proxy {
namespace {

// How long it waits for a peer while channels are ending.
constexpr double linger_seconds = 1;

void nap(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

}  // namespace

Proxy::Proxy(Equipment equipment, double spin_seconds)
    : equipment_(std::move(equipment)),
      site_(*equipment_.site),
      routes_{equipment_.node.get(), equipment_.network.get()},
      spin_seconds_(spin_seconds),
      outlives_losses_(site_.team.outlives_losses()),
      fifo_(site_.board.handle_at(site_.board.bytes().data())),
      tail_(*fifo_.tail),
      dropped_(site_.team.size()),
      failures_(site_.team.size() + 1) {
  std::erase(routes_, nullptr);
  const std::optional<cpu_set_t> cpus = cpus_near(site_.device->pci_address());
  thread_ = start_thread("stretto-proxy", [this] { run(); });
  const bool bound =
      cpus && pthread_setaffinity_np(thread_.native_handle(), sizeof *cpus, &*cpus) == 0;
  site_.team.context().log().debug("the proxy runs on {}",
                                   bound ? "the CPUs nearest to the GPU" : "its creator's CPUs");
  close_at_exit(*this);
}

Proxy::~Proxy() {
  leave_alone_at_exit(*this);
  begin_closing();
  thread_.join();
}

void Proxy::lose(Rank peer) {
  const std::lock_guard lock(mutex_);
  losses_.push_back(peer);
  has_losses_ = true;
}

std::optional<Error> Proxy::failure(Rank peer) const {
  const std::lock_guard lock(mutex_);
  return failures_[peer];
}

void Proxy::run() noexcept {
  try {
    site_.device->adopt_thread();
    serve();
    finish();
  } catch (...) {
    site_.team.fail(current_error());
  }
  try {
    stop_transfers();
  } catch (...) {
    site_.team.fail(current_error());
  }
  if (equipment_.network) {
    equipment_.network->hang_up();
  }
  const Error* const failure = site_.team.failure();
  publish_all(failure != nullptr ? *failure
                                 : Error(UCC_ERR_NO_MESSAGE, "the channels were destroyed"));
  stopped_ = true;
}

void Proxy::serve() {
  double idle_since = 0;
  while (!closing_.load(std::memory_order_acquire)) {
    if (step()) {
      idle_since = 0;
    } else if (idle_since == 0) {
      idle_since = now();
    } else {
      rest(now() - idle_since);
    }
  }
}

// A GPU cannot wake a thread, so the proxy naps. Each nap is short beside the quiet before it.
void Proxy::rest(double idle_seconds) {
  constexpr double seconds_before_yielding = 10e-6;
  constexpr double longest_nap = 1e-3;
  if (idle_seconds >= spin_seconds_) {
    nap(std::min(idle_seconds / 16, longest_nap));
    site_.tallies.sleeps.add(1);
  } else if (idle_seconds >= seconds_before_yielding) {
    sched_yield();
  }
}

bool Proxy::step() {
  if (const Error* failure = site_.team.failure()) {
    throw Error(*failure);
  }
  if (has_losses_.load(std::memory_order_acquire)) {
    end_lost_channels();
  }
  if (const Word complaint = site_.board.complaint(); complaint != 0) {
    fail_with_complaint(site_, complaint);
  }
  if (broken_connection_ && now() > broken_connection_->deadline) {
    throw Error(broken_connection_->cause);
  }
  const bool drained = drain();
  const bool advanced = advance_routes();
  for (const Departure& departure : std::exchange(site_.departures, {})) {
    act_on(departure);
  }
  publish_due_endings();
  return drained || advanced;
}

bool Proxy::drain() {
  constexpr Word most_at_once = 512;
  const Word first = tail_;
  site_.stalled_by.reset();
  for (fifo::Command command{}; tail_ - first < most_at_once && fifo::read(fifo_, tail_, command);
       ++tail_) {
    Route* const route = equipment_.route_to.at(command.peer);
    require(route != nullptr, "there is no channel to rank {}", command.peer);
    check_ranges(site_, command);
    if (!dropped_[command.peer] && !route->take(command, tail_)) {
      site_.stalled_by = command.peer;
      break;
    }
  }
  if (tail_ != first) {
    site_.board.set_tail(tail_);
    site_.tallies.commands.add(tail_ - first);
  }
  return tail_ != first;
}

bool Proxy::advance_routes() {
  bool moved = false;
  for (Route* route : routes_) {
    moved |= route->advance();
  }
  return moved;
}

void Proxy::end_lost_channels() {
  std::vector<Rank> losses;
  {
    const std::lock_guard lock(mutex_);
    losses.swap(losses_);
    has_losses_ = false;
  }
  for (const Rank peer : losses) {
    end(peer, {UCC_ERR_IO_ERROR, fmt::format("the team has lost {}", site_.team.describe(peer))});
  }
}

void Proxy::act_on(const Departure& departure) {
  // A peer also hangs up when its team fails. The pause lets the news of that, with the real
  // cause, come first.
  constexpr double pause_seconds = 0.5;
  const Rank peer = departure.peer;
  const std::string name = site_.team.describe(peer);
  const Error cause(UCC_ERR_IO_ERROR,
                    departure.trouble
                        ? fmt::format("the connection to {} failed: {}", name, *departure.trouble)
                        : fmt::format("{} has ended its channels", name));
  if (!departure.trouble || outlives_losses_) {
    end(peer, cause);
  } else if (!dropped_[peer]) {
    drop(peer);
    broken_connection_ = broken_connection_.value_or(Ending{peer, cause, now() + pause_seconds});
  }
}

void Proxy::drop(Rank peer) {
  if (!dropped_[peer] && equipment_.route_to[peer] != nullptr) {
    equipment_.route_to[peer]->drop(peer);
  }
  dropped_[peer] = true;
}

void Proxy::end(Rank peer, const Error& cause) {
  if (!dropped_[peer] && equipment_.route_to[peer] != nullptr) {
    drop(peer);
    endings_.push_back({peer, cause, now() + linger_seconds});
  }
}

void Proxy::publish_due_endings() {
  std::erase_if(endings_, [this](const Ending& ending) {
    const bool due =
        equipment_.route_to[ending.peer]->is_quiet(ending.peer) || now() > ending.deadline;
    if (due) {
      publish(ending.peer, ending.cause);
    }
    return due;
  });
}

void Proxy::finish() {
  const auto step_until = [this, deadline = now() + linger_seconds](auto done) {
    while (!done() && now() < deadline) {
      if (!step()) {
        sched_yield();
      }
    }
  };
  step_until([this] {
    fifo::Command unread{};
    return !fifo::read(fifo_, tail_, unread);
  });
  std::ranges::for_each(routes_, &Route::finish);
  step_until([this] { return std::ranges::all_of(routes_, &Route::has_finished); });
}

void Proxy::stop_transfers() {
  const double deadline = now() + linger_seconds;
  for (Rank peer = 0; peer < site_.team.size(); ++peer) {
    drop(peer);
  }
  for (Rank peer = 0; peer < site_.team.size(); ++peer) {
    const Route* const route = equipment_.route_to[peer];
    while (route != nullptr && !route->is_quiet(peer) && now() < deadline) {
      advance_routes();
      site_.departures.clear();
      nap(20e-6);
    }
  }
}

void Proxy::publish(Rank peer, const Error& cause) {
  const std::lock_guard lock(mutex_);
  if (!failures_[peer]) {
    failures_[peer] = cause;
    site_.board.set_status(peer, cause.status());
  }
}

void Proxy::publish_all(const Error& cause) {
  for (Rank peer = 0; peer <= site_.team.size(); ++peer) {
    publish(peer, cause);
  }
}

}  // namespace stretto::proxy
