// tl/ucp: the portable algorithms over UCX, on any network that it drives.
#include <cmath>

#include "algorithms/channel_transport.h"
#include "component/context.h"
#include "component/entry_point.h"
#include "component/fail_stop.h"
#include "component/registrar.h"
#include "component/split_wire.h"
#include "components/tl/ucp/one_sided/rdma_resources.h"
#include "components/tl/ucp/one_sided/ucp_am_transport.h"
#include "components/tl/ucp/ucp_wire.h"
#include "config/core_settings.h"

namespace stretto::ucp {
namespace {

constexpr BytesSetting eager_limit{
    "TL_UCP_EAGER_LIMIT",
    "auto",
    "The longest message that is sent before its receiver has asked for it. auto is 8k inside a "
    "node, 32k over RDMA and 128k over TCP, where that is also the most.",
    {.most = 16 * mib, .automatic = true}};

constexpr SecondsSetting linger{
    "TL_UCP_LINGER", "1s",
    "How long a closing context waits for its last messages to leave, and how long a cancelled "
    "transfer between nodes may run on before its connection is cut."};

constexpr FlagSetting proxy_gets{
    "TL_UCP_PROXY_GETS",
    "n",
    "For tests: a proxy gets long payloads from their sender on any network, as it does on EFA.",
    {.team_wide = true, .hidden = true}};

// Upstream's names: OMPI_UCC_UCX_TLS under Open MPI, and UCC_UCX_TLS with no prefix.
std::string env_prefix(const Config& config) {
  return config.prefix().empty() ? "UCC" : config.prefix() + "_UCC";
}

bool pings_peers(const Config& config) { return !std::isinf(config.get(settings::peer_timeout)); }

// In UCX's shared memory all senders share the receiver's queue, and one that is killed while it
// fills a slot blocks that queue for good. So it serves only jobs that end with their first death.
Worker open_wire_worker(const Context& context) {
  const Config& config = context.config();
  Worker worker(env_prefix(config), config.get(settings::net_devices), TcpSends::queued,
                pings_peers(config) ? Keepalive::off : Keepalive::by_ucx);
  if (!context.caller().is_mpi() && !all_failures_are_fatal(context)) {
    worker.avoid_shared_memory();
  }
  return worker;
}

// A team's side of tl/ucp: the portable algorithms, with shared memory inside nodes if available.
class UcpTeam final : public TransportTeam {
 public:
  UcpTeam(Team& team, Wire& network, const Tuning& tuning)
      : wire_(team, network), channels_(team, wire_, tuning) {}

  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override {
    return channels_.make_task(algorithm, call);
  }

 private:
  SplitWire wire_;
  ChannelTeam channels_;
};

// A context's side of tl/ucp. It owns the wire, and with it the UCX worker.
class UcpContext final : public TransportContext, public Registrar {
 public:
  UcpContext(Context& context, const Logger& log, const TuningSettings& tuning)
      : context_(context),
        log_(log),
        wire_(open_wire_worker(context), context.self(), context.config().get(eager_limit),
              context.config().get(linger), static_cast<std::uint32_t>(context.counter_start())),
        tuning_(tuning) {}

  std::vector<std::byte> address() const override { return wire_.address(); }
  void meet(const Peer& peer) override {
    if (peer.location.node != context_.self().location.node && pings_peers(context_.config())) {
      context_.start_progress_thread();  // It answers pings while the caller computes.
    }
  }

  Wire* wire() override { return &wire_; }
  void background_progress() override { wire_.background_progress(); }

  // Its messages come from host memory only.
  std::shared_ptr<void> register_memory(Bytes range, MemoryKind kind) override {
    try {
      return kind == MemoryKind::host ? wire_.register_memory(range) : nullptr;
    } catch (const Error& error) {
      // It may be read-only, or too large to lock as a whole.
      log_.info("each message will register its own part: {}", error.what());
      return nullptr;
    }
  }

  std::unique_ptr<ActiveMessageTransport> open_am_transport(const proxy::Device& device) override {
    const Config& config = context_.config();
    const std::string resources = description_of(wire_.worker().context());
    const std::string devices =
        devices_near(device.pci_address(), resources).value_or(config.get(settings::net_devices));
    log_.debug("the proxy's network devices are {}", devices);
    return ucp::open_am_transport(
        Worker(env_prefix(config), devices, TcpSends::direct, Keepalive::off,
               config.get(proxy_gets) ? Rendezvous::by_get : best_rendezvous(resources)));
  }

  std::unique_ptr<TransportTeam> join(Team& team) override {
    return std::make_unique<UcpTeam>(team, wire_, tuning_.read(team.config()));
  }

 private:
  Context& context_;
  const Logger& log_;
  UcpWire wire_;
  const TuningSettings& tuning_;
};

// The component: its algorithms, settings and default selection.
class UcpTransport final : public Transport {
 public:
  std::string_view name() const override { return "ucp"; }
  std::vector<const Setting*> settings() const override {
    return tuning_.with({&eager_limit, &linger, &proxy_gets});
  }
  std::uint32_t score() const override { return 10; }

  std::vector<const Algorithm*> algorithms() const override { return portable_algorithms(); }

  std::string default_tuning(const TeamShape& shape) const override {
    return network_default_tuning(shape);
  }

  bool carries_messages() const override { return true; }

  std::unique_ptr<TransportContext> open(Context& context, const Logger& log) const override {
    return std::make_unique<UcpContext>(context, log, tuning_);
  }

 private:
  TuningSettings tuning_{"TL_UCP"};
};

}  // namespace
}  // namespace stretto::ucp

STRETTO_COMPONENT(stretto::ucp::UcpTransport);
