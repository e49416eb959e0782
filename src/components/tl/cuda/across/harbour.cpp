#include "components/tl/cuda/across/harbour.h"

#include "base/clock.h"
#include "base/hash.h"
#include "components/tl/cuda/across/atlas.h"
#include "components/tl/cuda/across/settings.h"
#include "components/tl/cuda/channels/proxy_device.h"
#include "components/tl/cuda/vote.h"
#include "core/context.h"
#include "core/staging/device_memory.h"

namespace stretto::gpu {

Harbour::Harbour(Team& team, Device* device, Postbox& postbox, const Settings& settings,
                 const Logger& log)
    : team_(team),
      node_(team, team.nodes().members(team.nodes().group_of(team.rank()))),
      ferry_{.geography = Atlas(team.nodes(), team.size()).seen_from(team.rank()),
             .parcel_bytes = static_cast<std::uint32_t>(
                 team.context().config().get(parcel_size_setting) / line_bytes * line_bytes)} {
  team.context().run_to_end(node_.form(hash_of(team.key(), "gpu node", geography().node)),
                            "the team's first GPU call");
  try {
    if (device != nullptr) {
      prepare(*device, postbox, settings, log);
    }
  } catch (const Error& error) {
    log.warn("rank {} cannot use its GPU: {}", team.rank(), error.what());
    binding_.reset();
  }
  const bool is_bound = vote_on_binding(node_, binding_ ? &*binding_ : nullptr);
  if (is_bound) {
    connect_windows(node_, *binding_);
  }
  open_channels(is_bound, settings);
}

void Harbour::prepare(Device& device, Postbox& postbox, const Settings& settings,
                      const Logger& log) {
  for (const void* kernel : {far_plan_kernel(false).function, far_plan_kernel(true).function,
                             far_dispatch_kernel().function, far_combine_kernel().function}) {
    device.load(kernel);
  }
  allocate_docks(device.ordinal());
  lanes_ = device.take_memory(sizeof(Lanes));
  check(cudaMemsetAsync(lanes_.get(), 0, sizeof(Lanes), device.side_stream()), "clearing lanes");
  binding_.emplace(node_, device, postbox, settings, log, &team_);
  binding_->arenas().allocate(Part::window);
}

void Harbour::allocate_docks(int ordinal) {
  if (team_.context().config().get(parcels_on_gpu_setting)) {
    // A proxy can copy to mapped memory even while the program waits in cudaFree.
    const std::size_t bytes = round_up(dock_bytes(), page_bytes(ordinal));
    with_room(team_.context(), [&] { gpu_docks_.emplace(ordinal, bytes).create(0, bytes); });
    ferry_.docks = gpu_docks_->bytes().data();
    return;
  }
  void* pinned = nullptr;
  check(cudaMallocHost(&pinned, dock_bytes()), "pinning memory for parcels");
  pinned_docks_.reset(pinned);
  ferry_.docks = static_cast<std::byte*>(pinned);
}

// Opening them is also the vote among nodes.
void Harbour::open_channels(bool ready, const Settings& settings) {
  const auto open_device = [&] {
    if (!ready) {
      fail(UCC_ERR_NO_RESOURCE, "the ranks of a node cannot share their GPUs");
    }
    return open_proxy_device(binding_->device().ordinal());
  };
  channels_.emplace(team_,
                    proxy::Options{.regions = {Bytes(ferry_.docks, ready ? dock_bytes() : 0)},
                                   .signals = ferry_signals,
                                   .timeout_seconds = settings.wait_seconds,
                                   .other_nodes_only = true,
                                   .open_device = open_device});
  team_.unwatch(*channels_);  // They are the team's own, and must not keep it in use.
  ferry_.channels = channels_->handle();
  ferry_.lanes = reinterpret_cast<Lanes*>(lanes_.get());
}

void Harbour::report_faults() {
  binding_->report_faults();
  static_cast<TeamWatcher&>(*channels_).report_faults();
  report_deserters();
}

// A rank that leaves in good order fails nothing by itself. Its last parcels arrive before its
// farewell, so a kernel that still waits for it a while later does so in vain.
void Harbour::report_deserters() {
  constexpr double grace_seconds = 1;
  const std::vector<Rank> awaited = binding_->awaited();
  const auto deserter = std::ranges::find_if(awaited, [&](Rank rank) {
    return geography().is_far(rank) && channels_->failure(rank).has_value();
  });
  if (deserter == awaited.end()) {
    deserted_since_.reset();
    return;
  }
  deserted_since_ = deserted_since_.value_or(now());
  if (now() > *deserted_since_ + grace_seconds) {
    team_.lose(*deserter, "it has left, and a kernel is waiting for it");
  }
}

std::size_t Harbour::dock_bytes() const {
  const std::size_t docks = geography().exits() + geography().berths;
  return docks * parcels_per_dock * ferry_.parcel_bytes;
}

FerryParams Harbour::ferry_for(FarLedger* ledger, std::uint32_t signature) const {
  FerryParams ferry = ferry_;
  ferry.ledger = ledger;
  ferry.signature = signature;
  return ferry;
}

}  // namespace stretto::gpu
