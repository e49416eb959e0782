#pragma once

#include "components/tl/mlx5/links.h"
#include "components/tl/mlx5/memory.h"

namespace stretto::mlx5 {

// One alltoall's place in its team's order. It is the same on every rank.
struct Turn {
  std::uint64_t ticket = 0;  // Counts from zero.
  std::size_t slot = 0;      // Whose keys, flags and counter it uses.
  std::uint64_t round = 0;   // How many have used that slot, this one included.
  std::uint32_t stamp = 0;   // A hash of the call.
};

// The two things that leaders tell each other. A ready flag says that a node's keys are set for a
// turn, and an addition to an arrival counter that all of a node's data has landed. Neither is ever
// reset, so no message can overtake a reset.
class Signals : NonMovable {
 public:
  struct Address {
    Place flags;
    Place counters;
  };

  enum class Readiness : std::uint8_t { not_yet, ready, for_another_call };

  Signals(const Device& device, const Settings& settings, Rank nodes, Rank own_node,
          std::uint64_t counter_start);

  Address address() const;
  bool nic_waits() const { return on_nic_.has_value(); }

  // Firmware decides in which byte order atomics work. Once `trial_addition` has completed on the
  // loopback queue, `start_counters` sees which it is.
  Wqe trial_addition() const;
  void start_counters();
  Wqe trial_wait(std::uint64_t sum) const;

  Wqe ready_flag(const Turn& turn, const Link& link, const Address& peer) const;
  Readiness readiness(const Turn& turn, Rank node) const;

  Wqe arrival(const Turn& turn, const Link& link, const Address& peer) const;
  Wqe wait_for_arrivals(const Turn& turn) const;
  bool all_arrived(const Turn& turn) const { return counter(turn.slot) == goal(turn); }
  // False if it cannot be told, which is so beyond 64 nodes.
  bool arrival_is_missing(const Turn& turn, Rank node) const;

 private:
  static constexpr std::size_t word = sizeof(std::uint64_t);

  // The host's memory holds the counters (one more than there are slots), a word for the results
  // of additions, and then the flags.
  std::size_t trial_counter() const { return slots_; }
  std::size_t result_offset() const { return (slots_ + 1) * word; }
  std::size_t flags_offset() const { return round_up(result_offset() + word, cache_line); }
  std::size_t flag_offset(std::size_t slot, Rank node) const {
    return (slot * nodes_ + node) * word;
  }

  bool weights_name_nodes() const { return nodes_ <= 64; }
  std::uint64_t weight(Rank node) const { return weights_name_nodes() ? 1ULL << node : 1; }
  std::uint64_t flag(std::uint64_t round, std::uint32_t stamp) const {
    return (start_ + round) << 32 | stamp;
  }
  std::uint64_t goal(const Turn& turn) const { return start_ + turn.round * weight_of_others_; }
  std::uint64_t in_nic_order(std::uint64_t value) const {
    return swapped_ ? __builtin_bswap64(value) : value;
  }
  std::uint64_t counter(std::size_t slot) const;
  void set_counter(std::size_t slot, std::uint64_t value);

  std::size_t slots_;
  Rank nodes_;
  Rank own_node_;
  std::uint64_t start_;
  std::uint64_t weight_of_others_ = 0;
  bool swapped_ = false;
  HostMemory on_host_;
  std::optional<DeviceMemory> on_nic_;  // The counters, if the NIC waits for them.
};

}  // namespace stretto::mlx5
