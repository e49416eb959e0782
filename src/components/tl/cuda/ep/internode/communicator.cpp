#include "components/tl/cuda/ep/internode/communicator.h"

#include "base/clock.h"
#include "base/hash.h"
#include "component/service.h"
#include "components/tl/cuda/runtime/connect.h"

namespace stretto::gpu {

InternodeCommunicator::InternodeCommunicator(Team& team, const Settings& settings,
                                             const Logger& log)
    : team_(team),
      settings_(settings),
      log_(log),
      network_(team, settings, log),
      node_(team.make_subteam(network_.nodes().members(network_.nodes().group_of(team.rank())))) {}

// Ranks that differ would lay out their queues differently. A loss ends the comparison, and fails
// the team unless all ranks mask.
Steps InternodeCommunicator::agree_on_masking() {
  std::uint32_t choices = network_.masks() ? 1 : 2;
  try {
    team_.check();
    Channel channel = team_.service_channel("gpu masking");
    co_await agree(channel, choices,
                   [](std::uint32_t& mine, std::uint32_t theirs) { mine |= theirs; });
  } catch (const Error&) {
    if (!network_.masks() || !team_.is_troubled() || team_.failure() != nullptr) {
      throw;
    }
  }
  require(choices != 3, "only some ranks called stretto_ep_enable_masking before the first plan");
}

Steps InternodeCommunicator::open_node(Device* device, IpcHandleExchange& ipc) {
  co_await node_->form(hash_of(team_.key(), "gpu node", network_.nodes().group_of(team_.rank())));
  try {
    if (device != nullptr) {
      comm_.emplace(*node_, *device, ipc, settings_, log_, &team_);
      comm_->arenas().allocate(WorkspacePart::window);
    }
  } catch (const Error& error) {
    log_.warn("rank {} cannot use its GPU: {}", team_.rank(), error.what());
    comm_.reset();
  }
}

// Connects this node's GPUs, and then the nodes. The team's losses so far have reached neither.
Steps InternodeCommunicator::connect_ranks(Device* device, const Generation* generation) {
  bool is_connected = false;
  co_await vote_on_communicator(*node_, comm_ ? &*comm_ : nullptr, is_connected);
  try {
    if (is_connected) {
      co_await connect_windows(*node_, *comm_);
    }
  } catch (const Error& error) {
    log_.warn("{}", error.what());  // The other nodes are waiting, and hear of it next.
    is_connected = false;
  }
  Device* const usable = is_connected ? device : nullptr;
  Steps opening =
      generation != nullptr ? network_.reopen(usable, *generation) : network_.open(usable);
  co_await opening;
  std::ranges::for_each(team_.lost_ranks(), [this](Rank rank) { lose(rank); });
}

Steps InternodeCommunicator::connect(Device* device, IpcHandleExchange& ipc) {
  Steps agreeing = or_fail_team(team_, agree_on_masking());
  co_await agreeing;
  co_await open_node(device, ipc);
  co_await connect_ranks(device, /*generation=*/nullptr);
}

void InternodeCommunicator::end_generation(IpcHandleExchange& ipc) {
  network_.channels().stop();
  ipc.close(*node_);
  comm_->end_generation();
}

Steps InternodeCommunicator::begin_generation(Device* device, IpcHandleExchange& ipc,
                                              Generation generation) {
  if (!comm_) {
    co_await open_node(device, ipc);
    if (comm_) {
      comm_->end_generation();
    }
  }
  if (comm_) {
    comm_->begin_generation(generation.number);
  }
  co_await connect_ranks(device, &generation);
}

void InternodeCommunicator::lose(Rank rank) {
  comm_->lose(rank);
  static_cast<TeamWatcher&>(network_.channels()).on_loss(rank);
}

void InternodeCommunicator::report_faults() {
  comm_->report_faults();
  static_cast<TeamWatcher&>(network_.channels()).report_faults();
  report_departed_ranks();
}

// A rank that shuts down cleanly does not fail the team. Its last chunks arrive before it
// disconnects, so a kernel that still waits for it after a grace period will never finish.
void InternodeCommunicator::report_departed_ranks() {
  constexpr double grace_seconds = 1;
  const std::vector<Rank> awaited = comm_->awaited();
  const auto departed = std::ranges::find_if(awaited, [&](Rank rank) {
    return network_.nodes().group_of(rank) != network_.relay_map().node &&
           network_.channels().failure(rank).has_value();
  });
  if (departed == awaited.end()) {
    departed_since_.reset();
    return;
  }
  departed_since_ = departed_since_.value_or(now());
  if (now() > *departed_since_ + grace_seconds) {
    team_.lose(*departed, "it has left, and a kernel is waiting for it");
  }
}

}  // namespace stretto::gpu
