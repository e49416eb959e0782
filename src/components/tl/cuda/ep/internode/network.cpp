#include "components/tl/cuda/ep/internode/network.h"

#include <atomic>
#include <numeric>

#include "component/context.h"
#include "component/service.h"
#include "components/tl/cuda/ep/internode/settings.h"
#include "components/tl/cuda/proxy/proxy_device.h"

namespace stretto::gpu {
namespace {

Grouping each_alone(Rank ranks) {
  std::vector<std::uint64_t> labels(ranks);
  std::iota(labels.begin(), labels.end(), 0);
  return Grouping(labels);
}

}  // namespace

Network::Network(Team& team, const Settings& settings, const Logger& log)
    : team_(team),
      settings_(settings),
      log_(log),
      masks_(team.outlives_losses()),
      nodes_(masks_ ? each_alone(team.size()) : team.nodes()) {}

Steps Network::open(Device* device) {
  try {
    co_await open_channels(device, Path::gpudirect);
    log_.info("experts cross between nodes by GPUDirect RDMA");
    co_return;
  } catch (const Error& error) {
    if (team_.failure() != nullptr) {
      throw;
    }
    // A machine without RDMA has nothing to mend.
    const std::string message =
        fmt::format("experts cross between nodes through host memory: {}", error.what());
    error.status() == UCC_ERR_NOT_SUPPORTED ? log_.info("{}", message) : log_.warn("{}", message);
  }
  co_await open_channels(device, Path::through_host);
}

// Captured graphs hold the chunks' addresses, so no rank that has opened can change its path.
Steps Network::reopen(Device* device, Generation generation) {
  const Path own = device != nullptr ? path_ : Path::impossible;
  std::vector<Path> paths(team_.size(), Path::none);
  Channel channel = team_.service_channel("expert path");
  Steps sharing = share_with_unmasked(team_, channel, bytes_of(own),
                                      std::as_writable_bytes(std::span(paths)), &generation);
  co_await sharing;
  const Path path = common_path(paths, generation.admitted);
  for (Rank rank = 0; rank < team_.size(); ++rank) {
    if (paths[rank] == Path::none) {
      generation.admitted.set(rank);
    } else if (paths[rank] == Path::impossible) {
      team_.lose(rank, "it cannot use its GPU");
    } else if (paths[rank] != path) {
      team_.lose(rank, path == Path::gpudirect
                           ? "the team uses GPUDirect RDMA, and it does not"
                           : "the team does without GPUDirect RDMA, so it needs "
                             "UCC_TL_CUDA_PARCELS_ON_GPU=n");
    }
  }
  team_.check(/*may_lack_ranks=*/true);
  co_await open_channels(device, path, &generation);
}

// That of a rank that was serving, or else of any that has one.
Network::Path Network::common_path(std::span<const Path> paths, const RankBits& admitted) const {
  for (const bool is_admitted : {false, true}) {
    for (Rank rank = 0; rank < team_.size(); ++rank) {
      if (admitted[rank] == is_admitted && !team_.has_lost(rank) &&
          (paths[rank] == Path::gpudirect || paths[rank] == Path::through_host)) {
        return paths[rank];
      }
    }
  }
  return Path::through_host;
}

// Opening the channels also serves as the vote among nodes.
Steps Network::open_channels(Device* device, Path path, const Generation* generation) {
  // The host sees no replay of a graph, so the proxy polls through the gaps between them.
  constexpr double spin_seconds = 1;
  proxy::Options options{.signals = signals_per_peer,
                         .timeout_seconds = settings_.wait_seconds,
                         .spin_seconds = spin_seconds,
                         .skips_masked = masks_,
                         .generation = generation,
                         .is_in_use = [this] { return has_open_call(); },
                         .topic = "expert channels"};
  if (path == Path::gpudirect) {
    options.topic = "expert channels by GPUDirect";
    options.needs_rdma = true;
  }
  // The proxies have connections of their own, and a kernel cannot tell which end of one is at
  // fault. So an admitted rank's are tried while it can still be the one that is masked.
  if (path == Path::gpudirect || generation != nullptr) {
    options.trial = [this, device, path](const proxy::Channels& channels) {
      return run_trial(*device, channels, path);
    };
  }
  try {
    if (device == nullptr) {
      fail(UCC_ERR_NOT_SUPPORTED, "the ranks of a node cannot share their GPUs");
    }
    if (path_ == Path::none) {
      prepare(*device, path);
    }
    clear_state(*device);
    options.regions = {Bytes(queues_.queue_memory, queue_bytes())};
    options.remote_peers = relay_map_->peers();
    options.stages_nothing = masks_;
    options.open_device = [device] { return open_proxy_device(device->ordinal()); };
  } catch (const Error& error) {
    if (generation != nullptr) {
      throw;
    }
    // The other ranks are waiting, and hear of it in the bootstrap.
    options.open_device = [error]() -> std::unique_ptr<proxy::Device> { throw Error(error); };
  }
  if (path_ == Path::none) {
    channels_.emplace(team_);
  }
  Steps opening = channels_->open(std::move(options));
  co_await opening;
  path_ = path;
  team_.unwatch(*channels_);  // The team owns them, so they must not keep it in use.
  queues_.channels = channels_->handle();
}

void Network::prepare(Device& device, Path path) {
  const Config& config = team_.context().config();
  const auto on_gpu = static_cast<ChunksOnGpu>(config.get(chunks_on_gpu_setting));
  if (path == Path::gpudirect && on_gpu == ChunksOnGpu::never) {
    fail(UCC_ERR_NOT_SUPPORTED, "UCC_TL_CUDA_PARCELS_ON_GPU is n");
  }
  const RelayMap& relay_map = relay_map_.emplace(team_, nodes_, device).on_device();
  ring_usage_ = device.take_memory(sizeof(RingUsage));
  if (masks_) {
    masked_from_ = device.take_memory(relay_map.send_queues() * sizeof *queues_.masked_from);
  }
  open_rings_ = device.take_pinned(rings_per_queue);
  const std::uint32_t chunk_bytes = config.get(chunk_size_setting) / line_bytes * line_bytes;
  queues_ = {.relay_map = relay_map,
             .ring_usage = reinterpret_cast<RingUsage*>(ring_usage_.get()),
             .open_rings = reinterpret_cast<std::uint8_t*>(open_rings_.get()),
             .masked_from = reinterpret_cast<std::uint64_t*>(masked_from_.get()),
             .chunk_bytes = chunk_bytes != 0 ? chunk_bytes : default_chunk_bytes(relay_map)};
  // Ranks that mask stage nothing, and their messages would not fit a peer's staging buffers.
  allocate_chunks(device.ordinal(),
                  path == Path::gpudirect || (on_gpu == ChunksOnGpu::always && !masks_));
}

void Network::clear_state(Device& device) const {
  constexpr std::string_view action = "clearing the queues' state";
  std::fill_n(open_rings_.get(), rings_per_queue, std::byte{0});
  check(cudaMemsetAsync(queues_.ring_usage, 0, sizeof(RingUsage), device.side_stream()), action);
  if (masks_) {
    check(cudaMemsetAsync(queues_.masked_from, 0,
                          relay_map().send_queues() * sizeof *queues_.masked_from,
                          device.side_stream()),
          action);
  }
  check(cudaStreamSynchronize(device.side_stream()), action);
}

// Other kernels take the masks from the host when they first wait.
void Network::mask_lost_queues(Device& device) const {
  constexpr std::string_view action = "masking the queues of lost ranks";
  for (const Rank rank : masks_ ? team_.lost_ranks() : std::vector<Rank>()) {
    if (rank != team_.rank()) {
      check(cudaMemsetAsync(queues_.masked_from + relay_map().send_queue_to(rank), 1, 1,
                            device.side_stream()),
            action);
    }
  }
  check(cudaStreamSynchronize(device.side_stream()), action);
}

void Network::allocate_chunks(int ordinal, bool on_gpu) {
  gpu_chunks_.reset();
  if (on_gpu) {
    // A proxy can copy to VMM memory even while the program waits in cudaFree.
    const std::size_t bytes = round_up(queue_bytes(), page_bytes(ordinal));
    team_.context().device_memory().with_room(
        [&] { gpu_chunks_.emplace(ordinal, bytes).create(0, bytes); });
    queues_.queue_memory = gpu_chunks_->bytes().data();
    return;
  }
  void* pinned = nullptr;
  check(cudaMallocHost(&pinned, queue_bytes()), "pinning memory for the internode queues");
  pinned_chunks_.reset(pinned);
  queues_.queue_memory = static_cast<std::byte*>(pinned);
}

Steps Network::run_trial(Device& device, const proxy::Channels& channels, Path path) const {
  // Ranks have just met in the bootstrap, but UCX has yet to connect them.
  constexpr std::uint64_t timeout_seconds = 5;
  mask_lost_queues(device);
  const DeviceMemory::Allocation memory = device.take_pinned(sizeof(TrialOutcome));
  TrialParams params{.queues = queues_,
                     .outcome = new (memory.get()) TrialOutcome{},
                     .team_key = team_.key(),
                     .timeout_ns = timeout_seconds * 1'000'000'000};
  params.queues.channels = channels.handle();
  // If the set-up is abandoned, the kernel must still end before its memory goes.
  const std::unique_ptr<CUstream_st, DestroyWith<cudaStreamSynchronize>> stream(
      device.own_stream());
  launch_kernel(trial_kernel().function, &params,
                {.blocks = 1, .threads = copy_threads, .in_remote_domain = device.is_hopper()},
                stream.get());
  cudaError_t state = cudaErrorNotReady;
  co_await Until([&] { return (state = cudaStreamQuery(stream.get())) != cudaErrorNotReady; });
  check(state, "running its kernel");

  const auto [fault, peer] = *params.outcome;
  if (fault == TrialOutcome::Fault::wrong_data) {
    fail(UCC_ERR_IO_ERROR, "data from {} was wrong when its signal came", team_.describe(peer));
  }
  if (fault == TrialOutcome::Fault::no_signal) {
    fail(UCC_ERR_IO_ERROR, "nothing came from {} within {} s{}", team_.describe(peer),
         timeout_seconds,
         path == Path::gpudirect ? ". Look at the machine's IOMMU and PCIe ACS settings" : "");
  }
}

bool Network::has_open_call() const {
  return std::ranges::any_of(std::span(queues_.open_rings, rings_per_queue),
                             [](std::uint8_t& ring) {
                               return std::atomic_ref(ring).load(std::memory_order_relaxed) != 0;
                             });
}

QueueParams Network::queue_params_for(InternodeState* state, std::uint32_t signature) const {
  QueueParams queues = queues_;
  queues.state = state;
  queues.signature = signature;
  return queues;
}

}  // namespace stretto::gpu
