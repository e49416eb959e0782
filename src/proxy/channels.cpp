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
  ProxyResources resources;
  co_await bootstrap_channels(team_, options, resources);
  proxy_ = std::make_unique<Proxy>(std::move(resources), options);
  if (options.trial) {
    try {
      co_await run_trial(options);
    } catch (...) {
      proxy_.reset();
      throw;
    }
  }
  // The program may only be waiting for a kernel, and must still learn of a dead rank.
  team_.context().start_progress_thread();
  team_.watch(*this);
  is_open_ = true;
}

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
  const std::string topic = fmt::format("trial of {}", options.topic);
  Channel channel = team_.service_channel(topic);
  Steps voting = or_fail_team(team_, agree(channel, first_to_fail, [](Rank& mine, Rank theirs) {
                                mine = std::min(mine, theirs);
                              }));
  co_await voting;
  if (failure) {
    fail(UCC_ERR_IO_ERROR, "the trial failed: {}", failure->what());
  }
  if (first_to_fail != team_.size()) {
    fail(UCC_ERR_IO_ERROR, "the trial failed on {}, which logs why", team_.describe(first_to_fail));
  }
  proxy_->end_trial();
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
