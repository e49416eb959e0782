// A collective that only moves data, as copies and waits on a stream. It launches no kernel, and
// waits on no SM. Each rank copies its blocks to its own window, a slice of each in a round, and
// its peers copy them from there. The CPU must know all addresses at post, so nothing is direct.
#include <algorithm>

#include "base/hash.h"
#include "components/tl/cuda/kernel_task.h"
#include "components/tl/cuda/transfers.h"
#include "core/staging/unlocked.h"

namespace stretto::gpu {
namespace {

class CopyEngineTask final : public KernelTask {
 public:
  CopyEngineTask(Team& team, Call& call, Binding& binding) : KernelTask(team, call, binding) {
    require_reachable(device(), transfers_, ranks_);
    require(rounds_ <= Signboard::low_mask,
            "blocks of {} bytes need a larger UCC_TL_CUDA_WINDOW_SIZE", transfers_.longest_block);
  }

  void order_on(void* stream) override {
    const PrimaryContext::Entered entered(device().context());
    if (capture_of(static_cast<cudaStream_t>(stream))) {
      fail(UCC_ERR_NOT_SUPPORTED, "copy_engine cannot be captured in a graph: choose linear");
    }
    KernelTask::order_on(stream);
  }

 private:
  void enqueue() override {
    binding().log().debug("staged: copy_engine always is");
    number_ = board_.begin_call(1e-9 * static_cast<double>(fabric_.patience_ns));
    const Unlocked unlocked(team().context(), call().stream.has_value());
    device().launcher().enqueue(stream(), [this] { enqueue_steps(); });
    await_stream(stream());
  }

  void enqueue_steps() {
    greet();
    const Leg& own = leg(self_);
    if (own.to != own.from) {
      copy(own.to, own.from, own.sent_bytes);
    }
    for (std::uint64_t round = 0; round < rounds_; ++round) {
      stage(round);
      collect(round);
    }
    write(board_.signs(self_, self_).taken, number_);
    flush();
  }

  // A greeting also says that the rank no longer reads any window.
  void greet() {
    write(board_.signs(self_, self_).greeting, number_);
    for_others([&](Rank peer) {
      write(board_.signs(self_, peer).greeting, number_ | signature_with(peer));
      write(board_.signs(self_, peer).complement, number_ | complement_with(peer));
    });
    for_others([&](Rank peer) {
      await(board_.signs(peer, self_).greeting, number_ | signature_with(peer));
      await(board_.signs(peer, self_).complement, number_ | complement_with(peer));
    });
  }

  // The same on both ranks, if they agree on the call and on what passes between them.
  std::uint64_t signature_with(Rank peer) const {
    const auto [up, down] = self_ < peer
                                ? std::pair(leg(peer).sent_bytes, leg(peer).received_bytes)
                                : std::pair(leg(peer).received_bytes, leg(peer).sent_bytes);
    return hash_of(call().signature, up, down) & Signboard::low_mask;
  }
  std::uint64_t complement_with(Rank peer) const {
    return signature_with(peer) ^ Signboard::low_mask;
  }

  void stage(std::uint64_t round) {
    for_others([&](Rank peer) {
      if (round >= 2 && slice_of(leg(peer).sent_bytes, round) != 0) {
        await(board_.signs(peer, self_).taken, number_ + round - 1);
      }
    });
    bool is_staged = false;
    for_others([&](Rank peer) {
      if (const std::uint64_t bytes = slice_of(leg(peer).sent_bytes, round); bytes != 0) {
        if (!std::exchange(is_staged, one_source_)) {
          copy(slot(self_, peer, round), leg(peer).from + round * slice_bytes_, bytes);
        }
        write(board_.signs(self_, peer).staged, number_ + round + 1);
      }
    });
  }

  // A rank starts with the peer that served it first.
  void collect(std::uint64_t round) {
    for (Rank distance = 1; distance < ranks_; ++distance) {
      const Rank peer = (self_ + ranks_ - distance) % ranks_;
      if (const std::uint64_t bytes = slice_of(leg(peer).received_bytes, round); bytes != 0) {
        await(board_.signs(peer, self_).staged, number_ + round + 1);
        copy(leg(peer).to + round * slice_bytes_, slot(peer, self_, round), bytes);
        if (slice_of(leg(peer).received_bytes, round + 2) != 0) {
          write(board_.signs(self_, peer).taken, number_ + round + 1);
        }
      }
    }
  }

  const Leg& leg(Rank peer) const { return transfers_.legs[peer]; }

  std::uint64_t slice_of(std::uint64_t block_bytes, std::uint64_t round) const {
    return std::min(slice_bytes_, block_bytes - std::min(block_bytes, round * slice_bytes_));
  }

  std::byte* slot(Rank from, Rank to, std::uint64_t round) const {
    return fabric_.window(from, round) + (one_source_ ? 0 : to * slice_bytes_);
  }

  template <class Visit>
  void for_others(Visit visit) const {
    for (Rank distance = 1; distance < ranks_; ++distance) {
      visit((self_ + distance) % ranks_);
    }
  }

  void write(const std::uint64_t& sign, std::uint64_t value) {
    next_step().writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64,
                              .address = board_.device_address(sign),
                              .value64 = value};
  }

  void await(const std::uint64_t& sign, std::uint64_t least) {
    next_step().waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64,
                             .address = board_.device_address(sign),
                             .value64 = least,
                             .flags = CU_STREAM_WAIT_VALUE_GEQ};
  }

  void copy(std::byte* to, const std::byte* from, std::uint64_t bytes) {
    if (bytes != 0) {
      flush();
      check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "starting a copy");
    }
  }

  // Writes and waits in a row reach the driver together.
  CUstreamBatchMemOpParams& next_step() {
    if (step_count_ == steps_.size()) {
      flush();
    }
    return steps_[step_count_++];
  }

  void flush() {
    if (step_count_ != 0) {
      check(driver().enqueue_batch(stream(), std::exchange(step_count_, 0), steps_.data(), 0),
            "ordering copies between ranks");
    }
  }

  Signboard& board_ = *binding().signboard();
  const Fabric fabric_ = binding().fabric_for(call());
  const Rank self_ = fabric_.rank;
  const Rank ranks_ = fabric_.ranks;
  const Transfers transfers_ = transfers_of(call());
  const bool one_source_ = has_one_source(call().op);
  const std::uint64_t slice_bytes_ =
      fabric_.half_window_bytes / (one_source_ ? 1 : ranks_) / line_bytes * line_bytes;
  const std::uint64_t rounds_ = divide_up(transfers_.longest_block, slice_bytes_);
  std::uint64_t number_ = 0;
  std::array<CUstreamBatchMemOpParams, 32> steps_{};
  unsigned step_count_ = 0;
};

}  // namespace

std::unique_ptr<Task> make_copy_engine(Team& team, Call& call, Binding& binding) {
  return std::make_unique<CopyEngineTask>(team, call, binding);
}

}  // namespace stretto::gpu
