#pragma once

#include <stretto/channels.h>

#include <functional>
#include <optional>

#include "component/proxy_device.h"
#include "component/team.h"

namespace stretto::proxy {

class Channels;
class Proxy;

inline constexpr std::size_t max_regions = 64;

// The parameters of a set of channels. See stretto_channels_params_t.
struct Options {
  std::vector<Bytes> regions;
  std::uint32_t signals = 1;
  std::uint32_t fifo_depth = 512;
  double timeout_seconds = 300;
  double spin_seconds = 0.002;
  std::size_t staging_bytes = 32 * mib;
  // If set, there are channels only to these ranks, which list this one, and all use the network.
  std::optional<std::vector<Rank>> remote_peers = {};
  // Host regions are sent from where they lie, so that stalled peers can hold no staging buffer.
  bool stages_nothing = false;
  // Opening fails unless the NICs can move every payload in place.
  bool needs_rdma = false;
  // If set, opening fails unless this ends well on all ranks. The channels' errors meanwhile spare
  // the team.
  std::function<Steps(const Channels&)> trial = {};
  // With `remote_peers`, for a team that masks: opening needs no masked rank, and commands for one
  // are dropped.
  bool skips_masked = false;
  // With that, if the team is taking ranks back. What fails then masks a rank, if possible one that
  // was admitted, and `open` throws only on that rank.
  const Generation* generation = nullptr;
  // The proxy does not sleep while this returns true. It is called on the proxy's thread.
  std::function<bool()> is_in_use = [] { return false; };
  // Separates this bootstrap from those of the team's other channels, which may run concurrently.
  std::string_view topic = "device channels";
  // Called once. What it throws fails the creation on all ranks.
  std::function<std::unique_ptr<Device>()> open_device = open_host_device;
};

// A rank's device channels to the other ranks of a team, and the proxy that serves them. A team
// failure closes the channels, and a channel failure fails the team. Create and destroy them with
// the context entered.
class STRETTO_EXPORT Channels : public TeamWatcher {
 public:
  explicit Channels(Team& team);
  ~Channels() override;

  // Collective, and must come before any other call. It throws on all ranks or on none.
  // After `stop` it may be called again with the same options, and `handle` stays valid.
  Steps open(Options options);
  // Closes all channels, for a team that is about to take ranks back.
  void stop();

  Team& team() const { return team_; }

  // The functions below are thread-safe.
  const stretto_channels_device_t& handle() const;
  stretto_channels_counters_t counters() const;
  // Why the channel to `peer` has closed, if it has.
  std::optional<Error> failure(Rank peer) const;
  // Ends the proxy's sleep, and makes it poll for `spin_seconds`.
  void wake();

 private:
  Steps run_trial(const Options& options);
  Steps vote_on_trial(const Options& options, Rank& first_to_fail);
  void on_loss(Rank rank) noexcept override;
  void report_faults() override;

  Team& team_;
  std::unique_ptr<Proxy> proxy_;
  bool is_open_ = false;
  std::optional<double> failure_seen_at_;
};

}  // namespace stretto::proxy
