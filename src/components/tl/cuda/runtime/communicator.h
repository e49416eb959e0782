#pragma once

#include "base/queue.h"
#include "components/cuda/graph_resources.h"
#include "components/cuda/kernel_watchdog.h"
#include "components/tl/cuda/ipc/arenas.h"
#include "components/tl/cuda/ipc/exported_buffers.h"
#include "components/tl/cuda/ipc/imported_buffers.h"
#include "components/tl/cuda/ipc/shared_slabs.h"
#include "components/tl/cuda/ipc/stream_semaphores.h"
#include "components/tl/cuda/p2p/peer_streams.h"
#include "components/tl/cuda/runtime/link_trials.h"

namespace stretto::gpu {

class KernelTask;

// A list entry for a task whose work is still on a stream.
struct PendingKernel {
  KernelTask& task;
  PendingKernel* next = nullptr;
};

// The host state that connects a team's GPUs within a node: the peer mappings, the links, and the
// status of its kernels. It gives each kernel a DeviceCommunicator.
class GpuCommunicator final : public WatchedKernels, IpcHandleExchange::Listener, NonMovable {
 public:
  // Involves no other rank. The communicator is usable once the ranks have voted for it. If `team`
  // is one node of `full_team`, errors name ranks as in `full_team`.
  GpuCommunicator(Team& team, Device& device, IpcHandleExchange& ipc, const Settings& settings,
                  const Logger& log, Team* full_team = nullptr);
  ~GpuCommunicator();

  // The slowest link to a peer known so far. After the vote, the slowest in the team.
  Link worst_link() const { return worst_link_; }
  void agree_on_worst_link(Link link) { worst_link_ = link; }

  Device& device() const { return device_; }
  Arenas& arenas() { return arenas_; }
  const Arenas& arenas() const { return arenas_; }
  const LinkTrials& link_trials() const { return link_trials_; }
  SharedSlabs& slabs() { return slabs_; }
  GraphResources& graph_resources() { return graph_resources_; }
  Queue<PendingKernel>& pending_kernels() { return pending_kernels_; }
  PeerStreams& peer_streams() { return peer_streams_; }
  const Settings& settings() const { return settings_; }
  const Logger& log() const { return log_; }

  // Rank 0 creates the stream semaphores and sends them to the others. Any rank may fail to map
  // them.
  void create_semaphores();
  bool received_semaphores() const { return received_semaphores_; }
  StreamSemaphores* semaphores() { return semaphores_.get(); }

  void before_post() { is_polled_ = true; }
  const SharedOrder& shared_order() const { return shared_order_; }

  // The last action of a kernel that has an id is to write it to the completion counter. Ids
  // increase in launch order.
  std::uint64_t take_completion_id() { return ++last_completion_id_; }
  bool has_finished(std::uint64_t completion_id) const {
    return completion_counter() >= completion_id;
  }
  // Returns how peers can address `buffer` in the kernel with `completion_id` (zero under capture).
  PeerMapping map_to_peers(ConstBytes buffer, std::string_view role, std::uint64_t completion_id);
  // The same for an expert call's array, however short. Only memory outside the heap needs the
  // `completion_id`, and without one it is not mapped.
  PeerMapping map_array(const std::byte* array, std::optional<std::uint64_t> completion_id);
  // Starts to map `buffer` on the peers, and returns whether that is still in progress.
  bool is_mapping(ConstBytes buffer);
  // Notes that `bytes` will be copied through the window, which may justify a whole window.
  void expect_window_copy(std::size_t bytes);

  DeviceCommunicator dev_comm_for(const Call& call) const;
  LaunchShape copy_kernel_shape(std::uint32_t blocks) const;
  // A call's blocks wait for each other, so the blocks of all ranks on a GPU must be co-resident.
  std::uint32_t blocks_for(std::uint32_t sm_budget) const;
  bool shares_gpu() const { return ranks_on_gpu_ > 1; }
  // Whether each rank can hold one SM beyond `blocks_for` without keeping another from starting.
  bool may_start_early() const;

  // These are for a team that masks, and are defined in communicator_masks.cpp.

  // Aborts the waits for `rank` of the full team: calls that mask continue without it, and other
  // calls fail.
  void lose(Rank rank);
  // Lets kernels run although `rank`, which is masked, has shared no memory.
  void leave_out(Rank rank);
  // As `worst_link`, with a guess for each masked rank, which may come back to a captured graph.
  Link worst_link_with_masked() const;
  void copy_mask(std::int32_t* masked, cudaStream_t stream);
  // The two halves of starting afresh under the team's next key. Ranks must then connect again.
  void end_generation();
  void begin_generation(std::uint64_t number);

  // The functions below are defined in communicator_faults.cpp.

  // Aborts this rank's waits, and through them those of its peers. The team is unusable afterwards.
  void abort();
  bool has_failed() const;
  // Whether a kernel of this call halts if it fails.
  bool halts(const Call& call) const;
  // Why the team's kernels have stopped, if they have.
  std::optional<Error> failure() const;
  // Reports kernel failures to the team. A replayed graph has no request that could do so.
  void report_faults();
  // The ranks for which a kernel has been waiting for a long time.
  std::vector<Rank> awaited() const;
  // Appends `awaited()` to `ranks`, for a request that the core polls. The core logs its stall.
  void list_awaited(std::vector<Rank>& ranks);
  void watch_kernels() override;
  // Waits for the graph replays that are running.
  void await_replays() const;
  std::optional<int> gpu_to_await_at_exit() const override;

 private:
  static bool is_on_stream(const Call& call) { return call.stream || call.named_stream; }

  void handle_message(const IpcMessage& message, const Descriptor& memory) override;
  void progress() override;
  void unmap_freed_memory() override;
  bool awaits_unmapping() const override;
  void drop_holds();
  BufferPath find_path(ConstBytes buffer, std::optional<std::uint64_t> completion_id,
                       PeerMapping& mapping);
  bool shares_buffers() const;
  void progress_buffers(bool checks_all);
  HostStatus& status() const { return *reinterpret_cast<HostStatus*>(status_.get()); }
  std::uint32_t tile_bytes() const;
  std::uint64_t completion_counter() const;
  void open_semaphores(const Descriptor& file);
  void record_link(const IpcMessage& request);
  Rank to_global_rank(Rank rank_id) const;
  std::int32_t& lost_flag(Rank global_rank) const;
  Error error_of(std::uint32_t failure_word) const;
  [[noreturn]] void end_halted_process(std::uint32_t failure_word);
  void check_waits();
  void check_for_stall(const std::vector<Rank>& ranks);
  void check_for_departed(const std::vector<Rank>& ranks);

  Team& team_;
  Team& full_team_;
  Device& device_;
  IpcHandleExchange& ipc_;
  const Settings& settings_;
  const Logger& log_;
  SharedOrder shared_order_{team_, device_.launcher().order()};
  Arenas arenas_;
  SharedSlabs slabs_;
  ExportedBuffers exports_;
  ImportedBuffers imports_;
  GraphResources graph_resources_;
  Queue<PendingKernel> pending_kernels_;
  PeerStreams peer_streams_;
  DeviceMemory::Allocation status_;
  std::unique_ptr<StreamSemaphores> semaphores_;
  bool received_semaphores_ = false;
  DescribedLinks described_links_;
  LinkTrials link_trials_;
  std::vector<Link> links_;
  std::uint64_t last_completion_id_ = 0;
  std::vector<double> exited_at_;  // For each rank. Only the kernel watchdog uses it.
  double next_check_ = 0;
  std::vector<Rank> departed_;  // Ranks that were awaited but had exited at the last check.
  std::vector<Rank> stalled_on_;
  double warn_at_ = 0;
  bool is_polled_ = false;  // A request was posted or polled since the last check.
  RankSet known_links_ = 0;
  Rank ranks_on_gpu_ = 1;
  Link worst_link_ = Link::same_gpu;
};

// As `copy_mask`, for a team that has launched no kernel, so that the host knows every mask.
void write_mask(const Team& team, std::int32_t* masked, cudaStream_t stream);

}  // namespace stretto::gpu
