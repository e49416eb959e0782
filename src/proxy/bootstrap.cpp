#include "proxy/bootstrap.h"

#include <algorithm>

#include "component/context.h"
#include "component/service.h"

namespace stretto::proxy {
namespace {

// What the ranks allgather after each bootstrap step.
struct RankInfo {
  ucc_status_t status = UCC_OK;
  MemoryKind kind = MemoryKind::host;
  bool can_be_mapped = false;
  std::uint64_t regions = 0;
  std::uint64_t signals = 0;
  std::uint64_t staging_bytes = 0;
  std::uint64_t socket_name = 0;
  std::uint64_t address_bytes = 0;
  std::uint64_t max_operations = MessageHeader::max_operations;  // In one network message.
};

// One rank's side of the bootstrap. A rank whose step fails still joins the allgather that follows,
// so that all ranks fail together.
class ChannelBootstrap : NonMovable {
 public:
  ChannelBootstrap(Team& team, const Options& options, std::shared_ptr<ProxyState> state)
      : team_(team), options_(options), rank_infos_(team.size()), resources_{std::move(state)} {}

  Steps run();
  ProxyResources take_resources();

 private:
  void try_step(void (ChannelBootstrap::*step)());
  Steps allgather(ConstBytes mine, Bytes all);
  Steps exchange_rank_infos();
  void prepare();
  void open_network();
  void register_memory(ActiveMessageTransport& am_transport);
  void open_routes();
  void connect(Rank peer, std::size_t max_operations);
  void require_equal(std::uint64_t RankInfo::* field, std::string_view name) const;
  bool is_masked(Rank peer) const { return options_.skips_masked && team_.has_lost(peer); }
  bool has_channel(Rank peer) const;
  bool is_ipc_peer(Rank peer) const;

  Team& team_;
  const Options& options_;
  RankInfo own_info_;
  std::vector<RankInfo> rank_infos_;
  std::uint32_t round_ = 0;
  std::optional<Error> failure_;
  ProxyResources resources_;
  std::optional<IpcHandleExchange> ipc_exchange_;
  std::vector<std::byte> own_address_;
  std::vector<std::byte> addresses_;  // By rank, padded to one length.
};

Steps ChannelBootstrap::run() {
  try_step(&ChannelBootstrap::prepare);
  co_await exchange_rank_infos();
  if (failure_) {
    co_return;
  }
  try_step(&ChannelBootstrap::open_network);
  co_await exchange_rank_infos();
  if (failure_) {
    co_return;
  }
  ProxyState& state = *resources_.state;
  std::vector<std::uint64_t> sizes;
  for (const Region& region : state.regions) {
    sizes.push_back(region.bytes.size());
  }
  state.region_sizes.resize(sizes.size() * team_.size());
  co_await allgather(std::as_bytes(std::span(sizes)),
                     std::as_writable_bytes(std::span(state.region_sizes)));
  const std::size_t longest =
      std::ranges::max(rank_infos_, {}, &RankInfo::address_bytes).address_bytes;
  if (!options_.skips_masked) {  // Ranks that mask may differ in the longest that they know.
    own_address_.resize(longest);
  }
  addresses_.resize(longest * team_.size());
  co_await allgather(own_address_, addresses_);
  co_await Until([this] { return ipc_exchange_->progress(); });
  try_step(&ChannelBootstrap::open_routes);
  co_await exchange_rank_infos();
}

ProxyResources ChannelBootstrap::take_resources() {
  if (failure_) {
    throw Error(*failure_);
  }
  return std::move(resources_);
}

void ChannelBootstrap::try_step(void (ChannelBootstrap::*step)()) {
  try {
    (this->*step)();
  } catch (...) {
    failure_ = current_error();
    own_info_.status = failure_->status();
  }
}

Steps ChannelBootstrap::allgather(ConstBytes mine, Bytes all) {
  if (team_.size() == 1 || mine.empty()) {
    std::ranges::copy(mine, all.begin());
    co_return;
  }
  Channel channel = team_.service_channel(options_.topic, round_++);
  Steps sharing = options_.skips_masked
                      ? share_with_unmasked(team_, channel, mine, all, options_.generation)
                      : share(channel, mine, all);
  co_await sharing;
}

Steps ChannelBootstrap::exchange_rank_infos() {
  co_await allgather(bytes_of(own_info_), std::as_writable_bytes(std::span(rank_infos_)));
  for (Rank peer = 0; peer < team_.size() && !failure_; ++peer) {
    if (options_.generation != nullptr && rank_infos_[peer].status != UCC_OK) {
      team_.lose(peer, "it could not open its channels, and logs why");
    }
    if (is_masked(peer)) {
      rank_infos_[peer] = own_info_;
    } else if (rank_infos_[peer].status != UCC_OK) {
      failure_.emplace(
          rank_infos_[peer].status,
          fmt::format("{} could not open its channels, and logs why", team_.describe(peer)));
    }
  }
}

void ChannelBootstrap::prepare() {
  if (!resources_.state) {
    resources_.state = create_proxy_state(team_, options_);
  }
  ProxyState& state = *resources_.state;
  own_info_ = {.kind = state.device->kind(),
               .can_be_mapped = can_be_mapped(state),
               .regions = options_.regions.size(),
               .signals = options_.signals,
               .staging_bytes = options_.staging_bytes,
               .socket_name = ipc_exchange_.emplace(state).socket_name()};
}

void ChannelBootstrap::require_equal(std::uint64_t RankInfo::* field, std::string_view name) const {
  for (Rank peer = 1; peer < team_.size(); ++peer) {
    require(rank_infos_[peer].*field == rank_infos_[0].*field, "{} is {} on {}, but {} on {}", name,
            rank_infos_[0].*field, team_.describe(0), rank_infos_[peer].*field,
            team_.describe(peer));
  }
}

bool ChannelBootstrap::has_channel(Rank peer) const {
  return !options_.remote_peers || std::ranges::count(*options_.remote_peers, peer) != 0;
}

bool ChannelBootstrap::is_ipc_peer(Rank peer) const {
  return peer == team_.rank() ||
         (!options_.remote_peers &&
          team_.peer(peer).location.node == team_.peer(team_.rank()).location.node &&
          own_info_.can_be_mapped && rank_infos_[peer].can_be_mapped &&
          own_info_.kind == rank_infos_[peer].kind);
}

void ChannelBootstrap::open_network() {
  require_equal(&RankInfo::regions, "num_regions");
  require_equal(&RankInfo::signals, "num_signals");
  require_equal(&RankInfo::staging_bytes, "staging_bytes");
  bool needs_network = false;
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    if (has_channel(peer) && is_ipc_peer(peer)) {
      ipc_exchange_->add(peer, rank_infos_[peer].socket_name);
    } else if (has_channel(peer)) {
      needs_network = true;
    }
  }
  if (!needs_network) {
    return;
  }
  ProxyState& state = *resources_.state;
  if (!state.is_in_place && state.staging.bytes().empty()) {
    const std::size_t bytes = round_up(options_.staging_bytes, 128 * kib);
    state.staging = Mapping(Descriptor::anonymous_file("stretto-staging", bytes), 0, bytes);
    state.device->pin(state.staging.bytes());
  }
  auto am_transport = team_.context().open_am_transport(*state.device);
  if (!am_transport) {
    fail(UCC_ERR_NOT_SUPPORTED,
         "channels need tl/ucp to reach other nodes, or regions that are not from "
         "stretto_mem_alloc");
  }
  own_info_.max_operations = MessageHeader::operations_in(am_transport->max_header_bytes());
  if (own_info_.max_operations == 0) {
    fail(UCC_ERR_NOT_SUPPORTED, "channels need message headers of {} bytes, but UCX allows {}",
         sizeof(HeaderPrefix) + sizeof(Operation), am_transport->max_header_bytes());
  }
  register_memory(*am_transport);
  own_address_ = am_transport->address();
  own_info_.address_bytes = own_address_.size();
  resources_.network = std::make_unique<NetworkRoute>(state, std::move(am_transport));
}

// Device memory that fails here is staged instead, and host memory registered for each message.
void ChannelBootstrap::register_memory(ActiveMessageTransport& am_transport) {
  ProxyState& state = *resources_.state;
  const auto try_to_register = [&](Bytes bytes, MemoryKind kind) {
    try {
      if (!bytes.empty()) {
        am_transport.register_memory(bytes, kind);
      }
      if (kind != MemoryKind::host && !state.device->orders_rdma_writes()) {
        fail(UCC_ERR_NOT_SUPPORTED, "the GPU cannot order a NIC's writes before a signal");
      }
      return true;
    } catch (const Error& error) {
      if (state.needs_rdma) {
        throw;
      }
      team_.context().log().info("a region of the channels is not registered: {}", error.what());
      return false;
    }
  };
  try_to_register(state.staging.bytes(), MemoryKind::host);
  for (Region& region : state.regions) {
    region.is_reached_by_nics = try_to_register(region.bytes, region.kind);
  }
}

void ChannelBootstrap::open_routes() {
  if (!options_.remote_peers) {
    resources_.ipc =
        std::make_unique<IpcRoute>(*resources_.state, ipc_exchange_->take_mapped_peers());
  }
  resources_.route_to.resize(team_.size());
  const std::size_t max_operations =
      std::ranges::min(rank_infos_, {}, &RankInfo::max_operations).max_operations;
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    if (!has_channel(peer) || is_masked(peer)) {
      continue;
    }
    team_.context().log().debug("the channel to rank {} uses {}", peer,
                                is_ipc_peer(peer) ? "direct copies" : "the network");
    if (is_ipc_peer(peer)) {
      resources_.route_to[peer] = resources_.ipc.get();
    } else {
      connect(peer, max_operations);
    }
  }
  if (resources_.state->handle.head == nullptr) {
    share_with_device(*resources_.state, options_);
  }
}

void ChannelBootstrap::connect(Rank peer, std::size_t max_operations) {
  const ConstBytes address =
      std::span(addresses_)
          .subspan(peer * (addresses_.size() / team_.size()), rank_infos_[peer].address_bytes);
  try {
    resources_.network->connect(peer, address, max_operations);
    resources_.route_to[peer] = resources_.network.get();
  } catch (const Error& error) {
    if (options_.generation == nullptr) {
      throw;
    }
    resources_.network->drop(peer);
    team_.lose_contact(peer, error.what());
  }
}

}  // namespace

Steps bootstrap_channels(Team& team, const Options& options, ProxyResources& resources) {
  team.check(/*may_lack_ranks=*/options.skips_masked);
  ChannelBootstrap bootstrap(team, options, resources.state);
  Steps running = or_fail_team(team, bootstrap.run());
  co_await running;
  resources = bootstrap.take_resources();
}

}  // namespace stretto::proxy
