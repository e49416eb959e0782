// Upstream's one-sided alltoallv, by messages. Ranks first tell each other where their blocks go
// and how long they are. Each then receives into its own segment, and so can check that they fit.
#include "algorithms/collectives.h"

namespace stretto {
namespace {

struct Placement {
  std::uint64_t offset;
  std::uint64_t bytes;
};

Buffer one_for_each_rank(std::span<Placement> placements) {
  return {std::as_writable_bytes(placements), sizeof(Placement)};
}

Buffer blocks_at(const Call& call, std::span<const Placement> placements) {
  const Bytes segment = call.dst.whole();
  PooledArray<Bytes> blocks(placements.size());
  for (Rank from = 0; from < placements.size(); ++from) {
    const auto [offset, bytes] = placements[from];
    require(bytes == 0 || (offset <= segment.size() && bytes <= segment.size() - offset),
            "rank {} puts {} bytes at offset {} of this rank's mapped segment, which has {}",
            call.group.team_rank(from), bytes, static_cast<std::int64_t>(offset), segment.size());
    blocks[from] = bytes == 0 ? Bytes() : segment.subspan(offset, bytes);
  }
  return Buffer(std::move(blocks));
}

}  // namespace

Steps alltoallv_onesided(Channel& channel, const Call& call, const Tuning& tuning) {
  const auto outgoing = channel.scratch_array<Placement>(channel.size());
  const auto incoming = channel.scratch_array<Placement>(channel.size());
  for (Rank to = 0; to < channel.size(); ++to) {
    outgoing[to] = {static_cast<const OneSidedCall&>(*call.details).offsets[to],
                    call.src.block(to).size()};
  }
  Call step;
  step.src = one_for_each_rank(outgoing);
  step.dst = one_for_each_rank(incoming);
  co_await alltoall_pairwise(channel, step, tuning);

  step.src = call.src.same_memory();
  step.dst = blocks_at(call, incoming);
  co_await alltoall_pairwise(channel, step, tuning);
}

}  // namespace stretto
