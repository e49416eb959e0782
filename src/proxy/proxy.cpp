#include "proxy/proxy.h"

#include <pthread.h>

#include <algorithm>

#include "base/clock.h"
#include "base/thread.h"
#include "component/context.h"
#include "proxy/at_exit.h"
#include "proxy/command_checks.h"
#include "topo/machine.h"

namespace stretto::proxy {
namespace {

// How long the proxy waits for a peer while channels are closing.
constexpr double linger_seconds = 1;

}  // namespace

Proxy::Proxy(ProxyResources resources, const Options& options)
    : resources_(std::move(resources)),
      state_(*resources_.state),
      routes_{resources_.ipc.get(), resources_.network.get()},
      spin_seconds_(options.spin_seconds),
      is_in_use_(options.is_in_use),
      outlives_losses_(state_.team.outlives_losses()),
      fifo_(state_.control_block.handle_at(state_.control_block.bytes().data())),
      tail_(*fifo_.tail),
      dropped_(state_.team.size()),
      is_on_trial_(static_cast<bool>(options.trial)),
      failures_(state_.team.size() + 1) {
  std::erase(routes_, nullptr);
  for (const Rank peer : state_.team.lost_ranks()) {
    dropped_[peer] = resources_.route_to[peer] == nullptr;
  }
  const std::optional<cpu_set_t> cpus = cpus_near(state_.device->pci_address());
  thread_ = start_thread("stretto-proxy", [this] { run(); });
  const bool bound =
      cpus && pthread_setaffinity_np(thread_.native_handle(), sizeof *cpus, &*cpus) == 0;
  state_.team.context().log().debug("the proxy runs on {}",
                                    bound ? "the CPUs nearest to the GPU" : "its creator's CPUs");
  close_at_exit(*this);
}

Proxy::~Proxy() {
  cancel_close_at_exit(*this);
  stop();
}

void Proxy::stop() {
  begin_closing();
  if (thread_.joinable()) {
    thread_.join();
  }
}

void Proxy::wake() {
  const std::lock_guard lock(mutex_);
  woken_at_ = now();
  woken_.notify_one();
}

void Proxy::on_rank_lost(Rank peer) {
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
    state_.device->attach_thread();
    serve();
    finish();
  } catch (...) {
    record_failure(current_error());
  }
  try {
    stop_transfers();
  } catch (...) {
    record_failure(current_error());
  }
  if (resources_.network) {
    resources_.network->close();
  }
  const Error* const failure = trial_failure_ ? &*trial_failure_ : state_.team.failure();
  publish_all(failure != nullptr ? *failure
                                 : Error(UCC_ERR_NO_MESSAGE, "the channels were destroyed"));
  stopped_ = true;
}

void Proxy::record_failure(const Error& error) {
  if (is_on_trial_) {
    trial_failure_ = trial_failure_.value_or(error);
  } else {
    state_.team.fail(error);
  }
}

void Proxy::serve() {
  double idle_since = 0;
  while (!closing_.load(std::memory_order_acquire)) {
    if (step()) {
      idle_since = 0;
    } else if (idle_since == 0) {
      idle_since = now();
    } else {
      back_off(idle_since);
    }
  }
}

// A GPU cannot wake a thread, so the proxy polls between sleeps. Each sleep is a small fraction of
// the idle time so far.
void Proxy::back_off(double idle_since) {
  constexpr double seconds_before_yielding = 10e-6;
  constexpr double longest_sleep = 1e-3;
  const double woken_at = woken_at_;
  const double idle_seconds = now() - std::max(idle_since, woken_at);
  if (idle_seconds >= spin_seconds_ && !is_in_use_()) {
    std::unique_lock lock(mutex_);
    woken_.wait_for(lock, std::chrono::duration<double>(std::min(idle_seconds / 16, longest_sleep)),
                    [&] { return woken_at_ != woken_at; });
    state_.counters.sleeps.add(1);
  } else if (idle_seconds >= seconds_before_yielding) {
    sched_yield();
  }
}

bool Proxy::step() {
  if (const Error* failure = state_.team.failure()) {
    throw Error(*failure);
  }
  if (has_losses_.load(std::memory_order_acquire)) {
    close_lost_channels();
  }
  if (const Word device_error = state_.control_block.device_error(); device_error != 0) {
    fail_with_device_error(state_, device_error);
  }
  if (broken_connection_ && now() > broken_connection_->deadline) {
    throw Error(broken_connection_->cause);
  }
  const bool drained = drain();
  const bool progressed = progress_routes();
  for (const Disconnect& event : std::exchange(state_.disconnects, {})) {
    on_disconnect(event);
  }
  publish_due_closes();
  return drained || progressed;
}

bool Proxy::drain() {
  constexpr Word max_at_once = 512;
  const Word first = tail_;
  state_.stalled_by.reset();
  for (fifo::Command command{}; tail_ - first < max_at_once && fifo::read(fifo_, tail_, command);
       ++tail_) {
    Route* const route = resources_.route_to.at(command.peer);
    if (route == nullptr && dropped_[command.peer]) {
      continue;
    }
    require(route != nullptr, "there is no channel to rank {}", command.peer);
    check_ranges(state_, command);
    if (!dropped_[command.peer] && !route->submit(command, tail_)) {
      state_.stalled_by = command.peer;
      break;
    }
  }
  if (tail_ != first) {
    state_.control_block.set_tail(tail_);
    state_.counters.commands.add(tail_ - first);
  }
  return tail_ != first;
}

bool Proxy::progress_routes() {
  bool moved = false;
  for (Route* route : routes_) {
    moved |= route->progress();
  }
  return moved;
}

void Proxy::close_lost_channels() {
  std::vector<Rank> losses;
  {
    const std::lock_guard lock(mutex_);
    losses.swap(losses_);
    has_losses_ = false;
  }
  for (const Rank peer : losses) {
    close_channel(
        peer, {UCC_ERR_IO_ERROR, fmt::format("the team has lost {}", state_.team.describe(peer))});
  }
}

void Proxy::on_disconnect(const Disconnect& event) {
  // A peer also disconnects when its team fails. The pause lets the control message with the real
  // cause arrive first.
  constexpr double pause_seconds = 0.5;
  const Rank peer = event.peer;
  const std::string name = state_.team.describe(peer);
  const Error cause(UCC_ERR_IO_ERROR,
                    event.error ? fmt::format("the connection to {} failed: {}", name, *event.error)
                                : fmt::format("{} has ended its channels", name));
  if (!event.error || outlives_losses_) {
    close_channel(peer, cause);
  } else if (!dropped_[peer]) {
    drop(peer);
    broken_connection_ =
        broken_connection_.value_or(PendingClose{peer, cause, now() + pause_seconds});
  }
}

void Proxy::drop(Rank peer) {
  if (!dropped_[peer] && resources_.route_to[peer] != nullptr) {
    resources_.route_to[peer]->drop(peer);
  }
  dropped_[peer] = true;
}

void Proxy::close_channel(Rank peer, const Error& cause) {
  if (!dropped_[peer] && resources_.route_to[peer] != nullptr) {
    drop(peer);
    pending_closes_.push_back({peer, cause, now() + linger_seconds});
  }
}

void Proxy::publish_due_closes() {
  std::erase_if(pending_closes_, [this](const PendingClose& pending) {
    const bool due =
        resources_.route_to[pending.peer]->is_quiesced(pending.peer) || now() > pending.deadline;
    if (due) {
      publish(pending.peer, pending.cause);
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
  for (Rank peer = 0; peer < state_.team.size(); ++peer) {
    drop(peer);
  }
  for (Rank peer = 0; peer < state_.team.size(); ++peer) {
    const Route* const route = resources_.route_to[peer];
    while (route != nullptr && !route->is_quiesced(peer) && now() < deadline) {
      progress_routes();
      state_.disconnects.clear();
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }
}

void Proxy::publish(Rank peer, const Error& cause) {
  const std::lock_guard lock(mutex_);
  if (!failures_[peer]) {
    failures_[peer] = cause;
    state_.control_block.set_status(peer, cause.status());
  }
}

void Proxy::publish_all(const Error& cause) {
  for (Rank peer = 0; peer <= state_.team.size(); ++peer) {
    publish(peer, cause);
  }
}

}  // namespace stretto::proxy
