// A send or a receive, which UCC spells as a bcast in an active set of two.
#include <algorithm>

#include "base/hash.h"
#include "components/tl/cuda/kernel_task.h"
#include "components/tl/cuda/kernels/messages.h"
#include "core/engine.h"
#include "core/staging/unlocked.h"

namespace stretto::gpu {
namespace {

class MessageTask final : public KernelTask, public Batchable {
 public:
  MessageTask(Team& team, Call& call, Binding& binding)
      : KernelTask(team, call, binding.device(), &binding, binding.pairs().events()) {}

  void enqueue_together(std::span<Batchable* const> batch) override {
    require(batch.size() <= most_messages, "a batch has at most {} GPU messages, not {}",
            most_messages, batch.size());
    const PrimaryContext::Entered entered(device().context());
    hold_releases();
    launch_batch(batch);
    for (Batchable* member : batch) {
      static_cast<MessageTask*>(member)->is_enqueued_ = true;
    }
  }

 private:
  void enqueue() override {
    if (!std::exchange(is_enqueued_, false)) {
      Batchable* self = this;
      launch_batch({&self, 1});
    }
  }

  Direction& direction() const { return binding().pairs().direction(peer_, outgoing_); }

  void launch_batch(std::span<Batchable* const> batch) {
    MessageParams params{
        .fabric = binding().fabric_for(call()),
        .rings_offset = binding().arenas().rings_offset(),
        .slot_bytes = static_cast<std::uint32_t>(binding().settings().ring_bytes / team().size() /
                                                 ring_slots / line_bytes * line_bytes)};
    std::array<Direction*, most_messages> all_crews{};
    std::span<Direction*> crews(all_crews.data(), 0);
    std::uint64_t longest = 0;
    for (const Batchable* member : batch) {
      const auto& task = *static_cast<const MessageTask*>(member);
      const std::size_t crew =
          std::find(crews.begin(), crews.end(), &task.direction()) - crews.begin();
      all_crews[crew] = &task.direction();
      crews = {all_crews.data(), std::max(crews.size(), crew + 1)};
      params.messages[params.count++] = task.message(crew);
      longest = std::max(longest, task.call().src.size());
    }
    // A lone send leaves half of the budget to the receive that may run beside it.
    const std::uint64_t share = binding().blocks_for(0) / std::max<std::size_t>(crews.size(), 2);
    params.blocks_per_crew =
        std::clamp<std::uint64_t>(share, 1, divide_up(longest, params.slot_bytes));

    cudaStream_t on = call().stream ? stream() : direction().own_stream();
    const Unlocked unlocked(team().context(), call().stream.has_value());
    const std::optional<Capture> capture = capture_of(on);
    for (const Direction* crew : crews) {
      crew->succession.before_work(on, capture);
    }
    const auto blocks = static_cast<std::uint32_t>(crews.size() * params.blocks_per_crew);
    launch_kernel(message_kernel().function, &params, {blocks, mover_threads}, on);
    for (Direction* crew : crews) {
      crew->succession.after_work(on, capture);
    }
    for (Batchable* member : batch) {
      static_cast<MessageTask*>(member)->await_stream(on);
    }
  }

  Message message(std::size_t crew) const {
    return {.data = call().src.data(),
            .bytes = call().src.size(),
            .signature = static_cast<std::uint32_t>(hash_of(call().signature, call().domain)),
            .peer = static_cast<std::uint8_t>(peer_),
            .outgoing = outgoing_,
            .crew = static_cast<std::uint8_t>(crew)};
  }

  Rank peer_ = other_of_pair(call().group);
  bool outgoing_ = call().root == call().group.rank;
  bool is_enqueued_ = false;  // By a batch, ahead of its post.
};

}  // namespace

std::unique_ptr<Task> make_message(Team& team, Call& call, Binding& binding) {
  binding.device().require_reachable(call.src.data(), "the buffer");
  return std::make_unique<MessageTask>(team, call, binding);
}

}  // namespace stretto::gpu
