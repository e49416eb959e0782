#include "proxy/channels.h"

#include "base/clock.h"
#include "core/context.h"
#include "proxy/proxy.h"

namespace stretto::proxy {

Channels::Channels(Team& team, const Options& options)
    : team_(team), proxy_(std::make_unique<Proxy>(meet(team, options), options.spin_seconds)) {
  // The program may do nothing but wait for a kernel, and must still hear of a dead rank.
  team_.context().start_progress_thread();
  team_.watch(*this);
}

Channels::~Channels() { team_.unwatch(*this); }

const stretto_channels_device_t& Channels::handle() const { return proxy_->site().handle; }

stretto_channels_counters_t Channels::counters() const {
  const Tallies& tallies = proxy_->site().tallies;
  return {.struct_size = sizeof(stretto_channels_counters_t),
          .commands = tallies.commands.total(),
          .copied_bytes = tallies.copied_bytes.total(),
          .sent_bytes = tallies.sent_bytes.total(),
          .received_bytes = tallies.received_bytes.total(),
          .staged_bytes = tallies.staged_bytes.total(),
          .sleeps = tallies.sleeps.total()};
}

std::optional<Error> Channels::failure(Rank peer) const { return proxy_->failure(peer); }

void Channels::on_loss(Rank rank) noexcept { proxy_->lose(rank); }

// The proxy sees a failure by itself, unless a call to the driver holds it.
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
