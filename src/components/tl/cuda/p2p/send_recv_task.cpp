// Point-to-point calls, which UCC expresses as a bcast in an active set of two.
#include <algorithm>

#include "base/hash.h"
#include "component/context.h"
#include "components/tl/cuda/p2p/send_recv.h"
#include "components/tl/cuda/runtime/kernel_task.h"

namespace stretto::gpu {
namespace {

// A send or a receive. The tasks of a batch share one kernel launch.
class SendRecvTask final : public KernelTask, public Batchable {
 public:
  SendRecvTask(Team& team, Call& call, GpuCommunicator& comm)
      : KernelTask(team, call, comm.device(), &comm, comm.peer_streams().events()) {}

  Batchable* batchable() override { return this; }

  void enqueue_together(std::span<Batchable* const> batch) override {
    require(batch.size() <= max_messages, "a batch has at most {} GPU messages, not {}",
            max_messages, batch.size());
    const PrimaryContext::Entered entered(device().context());
    hold_releases();
    launch_batch(batch);
    for (Batchable* member : batch) {
      static_cast<SendRecvTask*>(member)->is_enqueued_ = true;
    }
  }

 private:
  void enqueue() override {
    if (!std::exchange(is_enqueued_, false)) {
      Batchable* self = this;
      launch_batch({&self, 1});
    }
  }

  PeerStream& peer_stream() const { return comm().peer_streams().peer_stream(peer_, outgoing_); }

  void launch_batch(std::span<Batchable* const> batch) {
    SendRecvParams params{
        .dev_comm = comm().dev_comm_for(call()),
        .rings_offset = comm().arenas().rings_offset(),
        .slot_bytes = static_cast<std::uint32_t>(comm().settings().ring_bytes / team().size() /
                                                 ring_slots / line_bytes * line_bytes)};
    std::array<PeerStream*, max_messages> all_block_groups{};
    std::span<PeerStream*> block_groups(all_block_groups.data(), 0);
    std::uint64_t longest = 0;
    for (const Batchable* member : batch) {
      const auto& task = *static_cast<const SendRecvTask*>(member);
      const std::size_t block_group =
          std::find(block_groups.begin(), block_groups.end(), &task.peer_stream()) -
          block_groups.begin();
      all_block_groups[block_group] = &task.peer_stream();
      block_groups = {all_block_groups.data(), std::max(block_groups.size(), block_group + 1)};
      params.messages[params.count++] = task.message(block_group);
      longest = std::max(longest, task.call().src.size());
    }
    // A lone send leaves half of the budget to the receive that may run beside it.
    const std::uint64_t share =
        comm().blocks_for(0) / std::max<std::size_t>(block_groups.size(), 2);
    params.blocks_per_group =
        std::clamp<std::uint64_t>(share, 1, divide_up(longest, params.slot_bytes));

    cudaStream_t on = call().stream ? stream() : peer_stream().own_stream();
    const Unlocked unlocked(team().context(), call().stream.has_value());
    const std::optional<Capture> capture = capture_of(on);
    for (const PeerStream* block_group : block_groups) {
      block_group->order.before_work(on, capture);
    }
    const auto blocks = static_cast<std::uint32_t>(block_groups.size() * params.blocks_per_group);
    launch_kernel(
        send_recv_kernel().function, &params,
        {.blocks = blocks, .threads = copy_threads, .in_remote_domain = device().is_hopper()}, on);
    for (PeerStream* block_group : block_groups) {
      block_group->order.after_work(on, capture);
    }
    for (Batchable* member : batch) {
      static_cast<SendRecvTask*>(member)->record_completion(on);
    }
  }

  Message message(std::size_t block_group) const {
    return {.data = call().src.data(),
            .bytes = call().src.size(),
            .signature = static_cast<std::uint32_t>(hash_of(call().signature, call().domain)),
            .peer = static_cast<std::uint8_t>(peer_),
            .outgoing = outgoing_,
            .block_group = static_cast<std::uint8_t>(block_group)};
  }

  Rank peer_ = other_of_pair(call().group);
  bool outgoing_ = call().root == call().group.rank;
  bool is_enqueued_ = false;  // By a batch, ahead of its post.
};

}  // namespace

std::unique_ptr<Task> make_send_recv(Team& team, Call& call, GpuCommunicator& comm) {
  comm.device().require_device_accessible(call.src.data(), "the buffer");
  return std::make_unique<SendRecvTask>(team, call, comm);
}

}  // namespace stretto::gpu
