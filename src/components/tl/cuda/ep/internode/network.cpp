#include "components/tl/cuda/ep/internode/network.h"

#include <atomic>
#include <numeric>

#include "component/context.h"
#include "components/tl/cuda/ep/internode/settings.h"
#include "components/tl/cuda/proxy/proxy_device.h"

namespace stretto::gpu {
namespace {

Grouping each_alone(Rank ranks) {
  std::vector<std::uint64_t> labels(ranks);
  std::iota(labels.begin(), labels.end(), 0);
  return Grouping(labels);
}

DeviceMemory::Allocation take_zeroed(Device& device, std::size_t bytes) {
  DeviceMemory::Allocation memory = device.take_memory(bytes);
  check(cudaMemsetAsync(memory.get(), 0, bytes, device.side_stream()),
        "clearing the queues' state");
  check(cudaStreamSynchronize(device.side_stream()), "clearing the queues' state");
  return memory;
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

// Opening the channels also serves as the vote among nodes.
Steps Network::open_channels(Device* device, Path path) {
  // The host sees no replay of a graph, so the proxy polls through the gaps between them.
  constexpr double spin_seconds = 1;
  proxy::Options options{.signals = signals_per_peer,
                         .timeout_seconds = settings_.wait_seconds,
                         .spin_seconds = spin_seconds,
                         .is_in_use = [this] { return has_open_call(); },
                         .topic = "expert channels"};
  if (path == Path::gpudirect) {
    options.topic = "expert channels by GPUDirect";
    options.trial = [this, device](const proxy::Channels& channels) {
      return run_trial(*device, channels);
    };
  }
  try {
    if (device == nullptr) {
      fail(UCC_ERR_NOT_SUPPORTED, "the ranks of a node cannot share their GPUs");
    }
    prepare(*device, path);
    options.regions = {Bytes(queues_.queue_memory, queue_bytes())};
    options.remote_peers = relay_map_->peers();
    options.stages_nothing = masks_ && !gpu_chunks_;
    options.open_device = [device] { return open_proxy_device(device->ordinal()); };
  } catch (const Error& error) {
    // The other ranks are waiting, and hear of it in the bootstrap.
    options.open_device = [error]() -> std::unique_ptr<proxy::Device> { throw Error(error); };
  }
  Steps opening = channels_.emplace(team_).open(std::move(options));
  co_await opening;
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
  ring_usage_ = take_zeroed(device, sizeof(RingUsage));
  if (masks_) {
    masked_from_ = take_zeroed(device, relay_map.send_queues() * sizeof *queues_.masked_from);
  }
  open_rings_ = device.take_pinned(rings_per_queue);
  std::fill_n(open_rings_.get(), rings_per_queue, std::byte{0});
  const std::uint32_t chunk_bytes = config.get(chunk_size_setting) / line_bytes * line_bytes;
  queues_ = {.relay_map = relay_map,
             .ring_usage = reinterpret_cast<RingUsage*>(ring_usage_.get()),
             .open_rings = reinterpret_cast<std::uint8_t*>(open_rings_.get()),
             .masked_from = reinterpret_cast<std::uint64_t*>(masked_from_.get()),
             .chunk_bytes = chunk_bytes != 0 ? chunk_bytes : default_chunk_bytes(relay_map)};
  allocate_chunks(device.ordinal(), path == Path::gpudirect || on_gpu == ChunksOnGpu::always);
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

Steps Network::run_trial(Device& device, const proxy::Channels& channels) const {
  // Ranks have just met in the bootstrap, but UCX has yet to connect them.
  constexpr std::uint64_t timeout_seconds = 5;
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
    fail(UCC_ERR_IO_ERROR,
         "nothing came from {} within {} s. Look at the machine's IOMMU and PCIe ACS settings",
         team_.describe(peer), timeout_seconds);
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
