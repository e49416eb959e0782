#include "components/tl/cuda/binding.h"

#include <algorithm>
#include <atomic>
#include <bit>

namespace stretto::gpu {
namespace {

// Kernels number the ranks of their own node from zero.
Rank rank_in(const Team& whole, Rank named) {
  const Grouping& nodes = whole.nodes();
  return named >= far_rank(0) ? named - far_rank(0)
                              : nodes.members(nodes.group_of(whole.rank()))[named];
}

Error describe(Failure failure, const Team& team) {
  const std::string witness = team.describe(rank_in(team, failure.witness));
  const std::string culprit = team.describe(rank_in(team, failure.culprit));
  switch (failure.cause) {
    case Cause::timed_out:
      return {UCC_ERR_TIMED_OUT,
              fmt::format("the GPU of {} timed out waiting for {}", witness, culprit)};
    case Cause::mismatch:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} and {} made different calls: the operation, the handle, or an "
                          "argument that must be equal on all ranks differs",
                          witness, culprit)};
    case Cause::no_buffer:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} has rows, but passed NULL for a buffer that holds them", culprit)};
    case Cause::masked:
      return {UCC_ERR_NO_MESSAGE, fmt::format("{} has masked {}", witness, culprit)};
    case Cause::no_lane:
      return {UCC_ERR_INVALID_PARAM,
              fmt::format("{} made a call while three were sent and not yet received", culprit)};
    default:
      return {UCC_ERR_NO_MESSAGE,
              fmt::format("{} abandoned a call that was waiting for {}", witness, culprit)};
  }
}

}  // namespace

Binding::Binding(Team& team, Device& device, Postbox& postbox, const Settings& settings,
                 const Logger& log, const Team* whole)
    : team_(team),
      whole_(whole != nullptr ? *whole : team),
      device_(device),
      postbox_(postbox),
      settings_(settings),
      log_(log),
      arenas_(team, device, postbox, settings.window_bytes, log),
      status_(device.pinned_memory().take(sizeof(Status))) {
  status() = {};
  postbox_.add_reader(team_.key(), *this);
}

Binding::~Binding() {
  postbox_.remove_reader(team_.key());
  abort();
  cudaStreamSynchronize(device_.side_stream());
}

bool Binding::survey(std::span<const cudaUUID_t> gpu_of_rank) {
  for (Rank peer = 0; peer < team_.size(); ++peer) {
    const Link link = link_between(device_, gpu_of_rank[peer]);
    if (link == Link::none) {
      log_.warn("GPU {} cannot reach the GPU of {}", device_.ordinal(), team_.describe(peer));
    }
    log_.debug("rank {} is reached through {}", peer, name_of(link));
    ranks_on_gpu_ += link == Link::same_gpu ? 1 : 0;
    worst_link_ = std::max(worst_link_, link);
  }
  arenas_.offer_new_regions();
  return worst_link_ != Link::none;
}

std::uint32_t Binding::tile_bytes() const {
  const std::uint32_t each =
      (device_.shared_bytes() - bytes_after_tiles(team_.size())) / mover_warps;
  return each / line_bytes * line_bytes;
}

Fabric Binding::fabric_for(const Call& call) const {
  constexpr double longest_seconds = 1e9;
  const double seconds = call.timeout_seconds > 0 ? call.timeout_seconds : settings_.wait_seconds;
  return {.arenas = arenas_.base(),
          .arena_stride = arenas_.stride(),
          .half_window_bytes = settings_.window_bytes / 2 / line_bytes * line_bytes,
          .status = &status(),
          .patience_ns = static_cast<std::uint64_t>(1e9 * std::min(seconds, longest_seconds)),
          .rank = team_.rank(),
          .ranks = team_.size(),
          .signature = call.signature,
          .tile_bytes = tile_bytes(),
          .bulk_copies = device_.is_hopper() && worst_link_ <= Link::nvlink};
}

LaunchShape Binding::mover_shape(std::uint32_t blocks) const {
  return {blocks, mover_threads, mover_warps * tile_bytes() + bytes_after_tiles(team_.size())};
}

std::uint32_t Binding::blocks_for(std::uint32_t sm_budget) const {
  const std::uint32_t share = std::clamp(device_.sm_count() / ranks_on_gpu_, 1U, most_blocks);
  return std::min<std::uint64_t>(sm_budget != 0 ? sm_budget : settings_.sm_budget, share);
}

bool Binding::may_start_early() const {
  const std::uint32_t held_by_others = (ranks_on_gpu_ - 1) * (blocks_for(most_blocks) + 1);
  return device_.is_hopper() && held_by_others < device_.sm_count();
}

void Binding::abort() { std::atomic_ref(status().abort).store(1); }

void Binding::lose(Rank rank) { std::atomic_ref(status().lost[rank]).store(1); }

std::optional<Error> Binding::failure() const {
  const std::uint32_t word = std::atomic_ref(status().failure).load();
  return word != 0 ? std::optional(describe(std::bit_cast<Failure>(word), whole_)) : std::nullopt;
}

void Binding::list_awaited(std::vector<Rank>& ranks) const {
  for (Rank peer = 0; peer < std::size(status().awaited); ++peer) {
    if (std::atomic_ref(status().awaited[peer]).load() != 0) {
      ranks.push_back(rank_in(whole_, peer));
    }
  }
}

void Binding::read(const Note& note, const Descriptor& memory) {
  const PrimaryContext::Entered entered(device_.context());
  arenas_.read(note, memory);
}

// A replayed graph has no request, so this is how its failure and the team's reach each other.
void Binding::tend() {
  if (team_.failure() != nullptr) {
    abort();
  } else if (const std::optional<Error> error = failure()) {
    log_.error("{}", error->what());
    team_.fail(*error);
  } else if (arenas_.workspace_is_shared()) {
    const PrimaryContext::Entered entered(device_.context());
    arenas_.offer_new_regions();
  }
}

}  // namespace stretto::gpu
