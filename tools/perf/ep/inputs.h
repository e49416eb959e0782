// The inputs of all ranks in one round. Each is a hash of the round and of its own position, so no
// rank needs another's memory in order to check what it received, and stale data never passes.
#pragma once

#include "perf/ep/workload.h"

namespace stretto::perf::ep {

// One of the top-k entries of one token.
struct Slot {
  Rank src_rank;
  std::uint32_t token;
  std::uint32_t number;  // The top-k index. Zero if a row covers all the token's slots on a rank.
};

// The numbers that select one iteration's inputs. Handles are reused, so payloads may be of a later
// round than their routing.
struct Round {
  bool operator==(const Round&) const = default;

  std::uint64_t routing = 0;
  std::uint64_t payload = 0;
  std::uint64_t masked = 0;        // A bit for each rank masked before the plan.
  std::uint64_t masked_later = 0;  // A bit for each rank masked between the plan and its calls.
};

// The generator of every rank's inputs for one round.
class Inputs {
 public:
  static constexpr std::size_t group_channels = 128;

  Inputs(const Workload& workload, Round round);

  const Workload& workload() const { return workload_; }
  bool plans(Rank rank) const { return rank >= 64 || (round_.masked >> rank & 1) == 0; }
  bool serves(Rank rank) const {
    return plans(rank) && (rank >= 64 || (round_.masked_later >> rank & 1) == 0);
  }

  // The slot's expert index, as topk_idx holds it.
  std::int64_t index(Slot slot) const {
    return indices_[slot.src_rank][std::size_t{slot.token} * workload_.top_k + slot.number];
  }
  // The rank that owns the slot's expert, if the slot names a valid one.
  std::optional<Rank> owner(Slot slot) const {
    const std::int64_t expert = index(slot);
    if (expert < 0 || expert >= workload_.experts()) {
      return std::nullopt;
    }
    return static_cast<Rank>(expert) / workload_.local_experts;
  }
  float weight(Slot slot) const;

  // The inputs of dispatch. A group is `group_channels` elements of a row, or the row's remainder.
  void write_token(Rank src_rank, std::uint32_t token, std::byte* row) const;
  std::size_t write_token_group(Rank src_rank, std::uint32_t token, std::size_t group,
                                std::byte* out) const;
  std::uint32_t scale(Rank src_rank, std::uint32_t token, std::size_t item) const;

  // The inputs of combine.
  std::int64_t changed_index(Slot slot) const;
  // The weight of a planned slot's row, or nothing if the row is left out.
  std::optional<float> combine_weight(Slot slot) const;
  void write_expert_row(Rank owner, Slot slot, std::byte* row) const;
  float row_weight(Rank owner, Slot slot) const;
  void write_bias(unsigned which, Rank src_rank, std::uint32_t token, std::byte* row) const;

  std::int64_t earlier_load(std::uint32_t expert) const;

 private:
  enum class Stream : std::uint8_t;

  template <class... Places>
  std::uint64_t draw(Stream stream, Places... places) const;
  void choose_experts(Rank src_rank, std::uint32_t token, std::span<std::int64_t> experts) const;
  void write_summand(std::uint64_t key, std::byte* row) const;

  const Workload& workload_;
  Round round_;
  std::vector<std::vector<std::int64_t>> indices_;
};

}  // namespace stretto::perf::ep
