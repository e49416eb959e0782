#include "components/tl/cuda/runtime/communicator.h"

#include <algorithm>
#include <atomic>

#include "component/context.h"
#include "component/fail_stop.h"
#include "components/tl/cuda/runtime/kernel_task.h"

namespace stretto::gpu {

GpuCommunicator::GpuCommunicator(Team& team, Device& device, IpcHandleExchange& ipc,
                                 const Settings& settings, const Logger& log, Team* full_team)
    : team_(team),
      full_team_(full_team != nullptr ? *full_team : team),
      device_(device),
      ipc_(ipc),
      settings_(settings),
      log_(log),
      arenas_(team, device, ipc, settings, log),
      slabs_(team, device, arenas_, ipc, log),
      exports_(team, device, arenas_, ipc, settings.mappings, log),
      imports_(team, device, ipc, log),
      peer_streams_(team.size()),
      status_(device.take_pinned(sizeof(HostStatus))),
      described_links_(settings.links, full_team_.size()),
      link_trials_(team, device, arenas_, ipc, log),
      links_(team.size(), Link::same_gpu),
      exited_at_(team.size()) {
  status() = {};
  ipc_.add_listener(team_.key(), *this);
  start_watching(*this);
}

GpuCommunicator::~GpuCommunicator() {
  if (has_failed()) {
    abort();
  }
  await_replays();
  abort();
  cudaStreamSynchronize(device_.side_stream());
  device_.launcher().await_latest();
  ipc_.close(team_);
  // A masked rank's kernel may still be storing here.
  for (Rank peer = 0; peer < team_.size() && shares_buffers(); ++peer) {
    if (peer != team_.rank() && !team_.has_lost(peer)) {
      ipc_.send(team_, peer, {.kind = IpcMessage::Kind::leave});
    }
  }
  stop_watching(*this);
}

// Kernels use node-local ranks for this node, and `global_rank_id` for other nodes.
Rank GpuCommunicator::to_global_rank(Rank rank_id) const {
  if (rank_id >= global_rank_id(0)) {
    return rank_id - global_rank_id(0);
  }
  return &team_ != &full_team_ ? full_team_.rank_of(team_.peer(rank_id).id).value() : rank_id;
}

void GpuCommunicator::record_link(const IpcMessage& request) {
  const Rank peer = request.sender;
  const Link link = described_links_.empty()
                        ? find_link(device_.ordinal(), request.gpu)
                        : described_links_.link(to_global_rank(team_.rank()), to_global_rank(peer));
  log_.debug("rank {} is reached through {}", peer, name_of(link));
  links_[peer] = link;
  worst_link_ = std::max(worst_link_, link);
  if ((known_links_ & only_rank(peer)) == 0) {
    known_links_ |= only_rank(peer);
    ranks_on_gpu_ += is_same(request.gpu, device_.uuid()) ? 1 : 0;
  }
}

void GpuCommunicator::create_semaphores() {
  const auto file = std::make_shared<Descriptor>(
      Descriptor::anonymous_file("stretto-semaphores", StreamSemaphores::bytes_for(team_.size())));
  ipc_.send_to_others(team_, {.kind = IpcMessage::Kind::semaphores}, file);
  open_semaphores(*file);
}

void GpuCommunicator::open_semaphores(const Descriptor& file) {
  received_semaphores_ = true;
  try {
    semaphores_ = std::make_unique<StreamSemaphores>(team_, file);
  } catch (const Error& error) {
    log_.warn("copy_engine cannot be used: {}", error.what());
  }
}

std::uint64_t GpuCommunicator::completion_counter() const {
  return std::atomic_ref(status().completion_counter).load(std::memory_order_acquire);
}

BufferPath GpuCommunicator::find_path(ConstBytes buffer, std::optional<std::uint64_t> completion_id,
                                      PeerMapping& mapping) {
  // Shorter buffers go through the window just as fast, and would only evict longer ones.
  constexpr std::size_t shortest_mapped_buffer = 128 * kib;
  if (team_.context().heap().locate(buffer)) {
    return slabs_.map_to_peers(buffer.data(), mapping);
  }
  return buffer.size() < shortest_mapped_buffer
             ? BufferPath::too_short
             : exports_.map_to_peers(buffer, completion_id, completion_counter(), mapping);
}

// An array lies in one allocation, so its first byte stands for it.
PeerMapping GpuCommunicator::map_array(const std::byte* array,
                                       std::optional<std::uint64_t> completion_id) {
  PeerMapping mapping;
  BufferPath path = BufferPath::unshareable;
  if (team_.context().heap().locate({array, 0})) {
    path = slabs_.map_to_peers(array, mapping);
  } else if (completion_id) {
    path = exports_.map_to_peers({array, 0}, completion_id, completion_counter(), mapping);
  }
  log_.debug("{}", describe(path));
  return mapping;
}

bool GpuCommunicator::is_mapping(ConstBytes buffer) {
  const PrimaryContext::Entered entered(device_.context());
  PeerMapping mapping;
  return find_path(buffer, std::nullopt, mapping) == BufferPath::mapping_pending;
}

PeerMapping GpuCommunicator::map_to_peers(ConstBytes buffer, std::string_view role,
                                          std::uint64_t completion_id) {
  if (buffer.empty()) {
    return {.needed_slabs = 0};
  }
  PeerMapping mapping;
  const BufferPath path = find_path(buffer, completion_id, mapping);
  log_.debug("{} {}", role, describe(path));
  if (path != BufferPath::direct && path != BufferPath::mapping_pending) {
    expect_window_copy(buffer.size());
  }
  return mapping;
}

void GpuCommunicator::expect_window_copy(std::size_t bytes) {
  if (bytes > arenas_.half_window_bytes(WorkspacePart::signal_pad) && team_.size() > 1) {
    arenas_.request_window();
  }
}

std::uint32_t GpuCommunicator::tile_bytes() const {
  const std::uint32_t each =
      (device_.shared_bytes() - bytes_after_tiles(team_.size())) / copy_warps;
  return each / line_bytes * line_bytes;
}

DeviceCommunicator GpuCommunicator::dev_comm_for(const Call& call) const {
  constexpr double longest_seconds = 1e9;
  const double seconds = call.timeout_seconds > 0 ? call.timeout_seconds : settings_.wait_seconds;
  return {.arenas = arenas_.base(),
          .arena_stride = arenas_.stride(),
          .window_offset = window_offset(team_.size()),
          .half_window_bytes = arenas_.half_window_bytes(WorkspacePart::window),
          .status = &status(),
          .mapped_ranks = arenas_.mapped_ranks(),
          .timeout_ns = static_cast<std::uint64_t>(1e9 * std::min(seconds, longest_seconds)),
          .rank = team_.rank(),
          .ranks = team_.size(),
          .signature = call.signature,
          .tile_bytes = tile_bytes(),
          .use_tma = device_.is_hopper() && worst_link_ <= Link::nvlink,
          .halts = halts(call),
          .halts_at_faulty_plan = is_on_stream(call) && !handles_failures(team_.context())};
}

LaunchShape GpuCommunicator::copy_kernel_shape(std::uint32_t blocks) const {
  return {blocks, copy_threads, copy_warps * tile_bytes() + bytes_after_tiles(team_.size())};
}

std::uint32_t GpuCommunicator::blocks_for(std::uint32_t sm_budget) const {
  const std::uint32_t share = std::clamp(device_.sm_count() / ranks_on_gpu_, 1U, max_blocks);
  return std::min<std::uint64_t>(sm_budget != 0 ? sm_budget : settings_.sm_budget, share);
}

bool GpuCommunicator::may_start_early() const {
  const std::uint32_t held_by_others = (ranks_on_gpu_ - 1) * (blocks_for(max_blocks) + 1);
  return device_.is_hopper() && held_by_others < device_.sm_count();
}

void GpuCommunicator::handle_message(const IpcMessage& message, const Descriptor& memory) {
  if ((message.kind == IpcMessage::Kind::map || message.kind == IpcMessage::Kind::sample_written) &&
      team_.has_lost(message.sender)) {
    return;  // A placeholder may have its address.
  }
  const PrimaryContext::Entered entered(device_.context());
  switch (message.kind) {
    case IpcMessage::Kind::map:
      if (message.subject == 0) {
        record_link(message);
        arenas_.handle_message(message, memory, links_[message.sender] != Link::none);
        return link_trials_.start(message.sender, links_[message.sender]);
      }
      [[fallthrough]];
    case IpcMessage::Kind::mapped:
    case IpcMessage::Kind::refused:
    case IpcMessage::Kind::unmap:
    case IpcMessage::Kind::unmapped:
      return message.subject < arenas_.slabs_offset()
                 ? arenas_.handle_message(message, memory, links_[message.sender] != Link::none)
                 : slabs_.handle_message(message, memory);
    case IpcMessage::Kind::open:
    case IpcMessage::Kind::close:
      return imports_.handle_message(message);
    case IpcMessage::Kind::opened:
    case IpcMessage::Kind::closed:
    case IpcMessage::Kind::delayed:
      return exports_.handle_message(message);
    case IpcMessage::Kind::sample_written:
    case IpcMessage::Kind::link_works:
    case IpcMessage::Kind::link_fails:
      return link_trials_.handle_message(message);
    case IpcMessage::Kind::leave:
      imports_.close_all_of(message.sender);
      return slabs_.unmap_all_of(message.sender);
    case IpcMessage::Kind::semaphores:
      return open_semaphores(memory);
  }
}

// After a failure a peer's kernel may still be reading, so its mappings stay as they are.
bool GpuCommunicator::shares_buffers() const {
  return !has_failed() && arenas_.shares_with_all(WorkspacePart::signal_pad);
}

void GpuCommunicator::progress() {
  report_faults();
  link_trials_.progress();
  graph_resources_.drop_unused();
  // The program may never test the requests of its last kernels.
  if (ReleaseQueue::has_jobs()) {
    drop_holds();
  }
  progress_buffers(team_.context().on_progress_thread());
}

void GpuCommunicator::drop_holds() {
  for (PendingKernel* kernel = pending_kernels_.front(); kernel != nullptr;) {
    std::exchange(kernel, kernel->next)->task.has_ended();
  }
}

void GpuCommunicator::unmap_freed_memory() { progress_buffers(true); }

void GpuCommunicator::progress_buffers(bool checks_all) {
  if (shares_buffers()) {
    const PrimaryContext::Entered entered(device_.context());
    arenas_.progress();
    slabs_.sync_with_heap(/*may_unmap=*/true);
    exports_.progress(completion_counter(), checks_all);
    imports_.progress();
  }
}

bool GpuCommunicator::awaits_unmapping() const {
  return shares_buffers() &&
         (slabs_.awaits_unmapping() || (exports_.awaits_unmapping() && !team_.is_troubled()));
}

}  // namespace stretto::gpu
