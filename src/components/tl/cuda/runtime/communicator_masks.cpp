// How a GpuCommunicator does without masked ranks, and starts afresh when some come back.
#include <algorithm>
#include <atomic>

#include "base/process.h"
#include "component/context.h"
#include "components/cuda/kernel_watchdog.h"
#include "components/tl/cuda/runtime/communicator.h"

namespace stretto::gpu {

std::int32_t& GpuCommunicator::lost_flag(Rank global_rank) const {
  return status().lost[&team_ == &full_team_ ? global_rank : global_rank_id(global_rank)];
}

// A rank that masks between nodes shares memory with no other.
void GpuCommunicator::lose(Rank rank) {
  std::atomic_ref(lost_flag(rank)).store(1);
  if (&team_ != &full_team_) {
    return;
  }
  slabs_.lose(rank);
  if (has_exited(team_.peer(rank).location.pid)) {
    imports_.close_all_of(rank);
  }
}

void GpuCommunicator::leave_out(Rank rank) {
  std::atomic_ref(status().lost[rank]).store(1);
  arenas_.leave_out(rank);
}

Link GpuCommunicator::worst_link_with_masked() const {
  Link worst = Link::same_gpu;
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    const bool is_known = (known_links_ & only_rank(peer)) != 0 && links_[peer] != Link::none;
    worst = std::max(
        worst, is_known || !team_.has_lost(peer) ? links_[peer] : guess_link(device_.ordinal()));
  }
  return worst;
}

// The source is pinned, so the stream reads it when it gets there.
void GpuCommunicator::copy_mask(std::int32_t* masked, cudaStream_t stream) {
  const PrimaryContext::Entered entered(device_.context());
  device_.require_device_accessible(masked, "masked");
  for (const Rank rank : full_team_.lost_ranks()) {
    std::atomic_ref(lost_flag(rank)).store(1);
  }
  const Unlocked unlocked(team_.context(), /*on_callers_stream=*/true);
  check(cudaMemcpyAsync(masked, &lost_flag(0), full_team_.size() * sizeof *masked,
                        cudaMemcpyDefault, stream),
        "copying the mask");
}

void write_mask(const Team& team, std::int32_t* masked, cudaStream_t stream) {
  require(inspect(masked).has_value(), "masked is {}, which is not CUDA memory",
          static_cast<void*>(masked));
  const PrimaryContext context(device_for(masked));
  const PrimaryContext::Entered entered(context);
  require(!capture_of(stream), "the mask can be captured only after the team's first GPU call");
  const std::vector<Rank> lost = team.lost_ranks();
  const Unlocked unlocked(team.context(), /*on_callers_stream=*/true);
  check(cudaMemsetAsync(masked, 0, team.size() * sizeof *masked, stream), "writing the mask");
  for (const Rank rank : lost) {
    check(cudaMemsetAsync(masked + rank, 1, 1, stream), "writing the mask");
  }
}

// The kernel watchdog reads the team's members without the context's lock.
void GpuCommunicator::end_generation() {
  stop_watching(*this);
  status() = {.completion_counter = completion_counter()};
  std::ranges::fill(exited_at_, 0);
  departed_.clear();
}

// Barriers are compared by size, so they start above all earlier ones. A plan is known by the low
// bits of its call, so calls start at a random number, and no earlier plan passes for a new one.
void GpuCommunicator::begin_generation(std::uint64_t number) {
  constexpr unsigned bits_per_generation = 40;
  const std::uint64_t first = number << bits_per_generation;
  start_watching(*this);
  slabs_.start_over();
  link_trials_.start_over();
  arenas_.start_over(
      {.calls = first + static_cast<std::uint32_t>(full_team_.key()), .barriers = first});
  ipc_.add_listener(team_.key(), *this);
}

}  // namespace stretto::gpu
