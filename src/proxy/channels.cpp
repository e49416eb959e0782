#include "proxy/channels.h"

#include "base/clock.h"
#include "component/context.h"
#include "component/service.h"
#include "proxy/proxy.h"

namespace stretto::proxy {

Channels::Channels(Team& team) : team_(team) {}

Channels::~Channels() {
  if (is_open_) {
    team_.unwatch(*this);
  }
}

Steps Channels::open(Options options) {
  ProxyResources resources{proxy_ ? proxy_->shared_state() : nullptr};
  co_await bootstrap_channels(team_, options, resources);
  if (proxy_) {
    start_over(*resources.state);
    failure_seen_at_.reset();
  }
  proxy_ = std::make_unique<Proxy>(std::move(resources), options);
  if (options.trial) {
    try {
      co_await run_trial(options);
    } catch (...) {
      options.generation != nullptr ? stop() : proxy_.reset();
      throw;
    }
  }
  // The program may only be waiting for a kernel, and must still learn of a dead rank.
  team_.context().start_progress_thread();
  if (!std::exchange(is_open_, true)) {
    team_.watch(*this);
  }
}

void Channels::stop() { proxy_->stop(); }

Steps Channels::run_trial(const Options& options) {
  std::optional<Error> failure;
  try {
    co_await options.trial(*this);
  } catch (const Error& error) {
    failure = error;
  }
  // If the proxy has stopped, it knows the cause.
  if (std::optional<Error> cause = proxy_->failure(team_.size())) {
    failure = std::move(cause);
  }
  Rank first_to_fail = failure ? team_.rank() : team_.size();
  Steps voting = or_fail_team(team_, vote_on_trial(options, first_to_fail));
  co_await voting;
  if (options.generation != nullptr && first_to_fail != team_.size()) {
    // The other ranks have passed it among themselves before.
    const std::string how = fmt::format("the trial failed on {}: {}",
                                        team_.describe(failure ? team_.rank() : first_to_fail),
                                        failure ? failure->what() : "it logs why");
    team_.context().log().warn("{}", how);
    for (Rank rank = 0; rank < team_.size(); ++rank) {
      if (options.generation->admitted[rank] || (rank == team_.rank() && proxy_->has_stopped())) {
        team_.lose(rank, how);
      }
    }
    team_.check(/*may_lack_ranks=*/true);
    proxy_->end_trial();
    co_return;
  }
  if (failure) {
    fail(UCC_ERR_IO_ERROR, "the trial failed: {}", failure->what());
  }
  if (first_to_fail != team_.size()) {
    fail(UCC_ERR_IO_ERROR, "the trial failed on {}, which logs why", team_.describe(first_to_fail));
  }
  proxy_->end_trial();
}

Steps Channels::vote_on_trial(const Options& options, Rank& first_to_fail) {
  Channel channel = team_.service_channel(fmt::format("trial of {}", options.topic));
  if (!options.skips_masked) {
    co_await agree(channel, first_to_fail,
                   [](Rank& mine, Rank theirs) { mine = std::min(mine, theirs); });
    co_return;
  }
  std::vector<Rank> votes(team_.size(), team_.size());
  Steps sharing = share_with_unmasked(team_, channel, bytes_of(first_to_fail),
                                      std::as_writable_bytes(std::span(votes)), options.generation);
  co_await sharing;
  first_to_fail = std::ranges::min(votes);
}

const stretto_channels_device_t& Channels::handle() const { return proxy_->state().handle; }

stretto_channels_counters_t Channels::counters() const {
  const Counters& counters = proxy_->state().counters;
  return {.struct_size = sizeof(stretto_channels_counters_t),
          .commands = counters.commands.total(),
          .copied_bytes = counters.copied_bytes.total(),
          .sent_bytes = counters.sent_bytes.total(),
          .received_bytes = counters.received_bytes.total(),
          .staged_bytes = counters.staged_bytes.total(),
          .sleeps = counters.sleeps.total()};
}

std::optional<Error> Channels::failure(Rank peer) const { return proxy_->failure(peer); }

void Channels::wake() { proxy_->wake(); }

void Channels::on_loss(Rank rank) noexcept { proxy_->on_rank_lost(rank); }

// The proxy sees a failure by itself, unless it is blocked in a driver call.
void Channels::report_faults() {
  constexpr double overdue_seconds = 3;
  if (const Error* failure = team_.failure()) {
    failure_seen_at_ = failure_seen_at_.value_or(now());
    if (now() > *failure_seen_at_ + overdue_seconds) {
      proxy_->publish_all(*failure);
    }
  }
}

}  // namespace stretto::proxy
