#pragma once

#include "base/steps.h"
#include "components/tl/mlx5/board.h"
#include "components/tl/mlx5/chunks.h"
#include "core/team.h"

namespace stretto::mlx5 {

// A node's first rank, which alone posts to the NIC. For each alltoall it
//   1. lays the slot's two keys over the buffers of the node's ranks, if those have changed;
//   2. tells the other nodes that it is ready;
//   3. sends its pieces to each node that is ready, and then adds to that node's counter;
//   4. waits until its sends have completed and its own counter is full.
class Leader : NonMovable {
 public:
  // What one leader tells another.
  struct Address {
    Links::Address link;
    Signals::Address signals;
    std::array<Place, most_slots> receive_keys;
  };

  Leader(const Team& team, const Geometry& geometry, const Device& device, const Settings& settings,
         ibv_mtu mtu);

  Address address_for(Rank node) const;
  void connect(Rank node, const Address& address);
  // Must end before the first exchange. Fails if the NIC adds or waits wrongly.
  Steps start_counters();

  TransposeLimits transpose_limits() const;
  // Such as "mlx5_0:1 by RC, with 4 chunks of device memory and wait-on-data".
  std::string describe() const;

  Steps exchange(const Turn& turn, const Plan& plan, std::span<const Board::Posting> postings);
  // Whether `node` is known to owe this one something for `turn`.
  bool awaits(const Turn& turn, Rank node) const;
  // Stops the NIC. Other nodes find out at their next message or probe.
  void halt() noexcept { links_.halt(); }

 private:
  // An indirect key, and what it was last laid over.
  struct NodeKey {
    NodeKey(const Device& device, const Settings& settings, Rank ranks, bool writable)
        : key(device, ranks, writable, settings.inline_umr), places(ranks), serials(ranks) {}

    // Returns whether anything changed.
    bool note(KeyShape new_shape, std::span<const Board::Posting> postings,
              Registered Buffers::* side);

    IndirectKey key;
    KeyShape shape;
    std::vector<Place> places;
    std::vector<std::uint64_t> serials;
  };

  struct Slot {
    NodeKey send;
    NodeKey receive;
    std::vector<Rank> unserved;     // The nodes that have not been sent to yet.
    std::vector<Receipt> receipts;  // What must complete before the turn ends.
    double next_probe = 0;
  };

  Steps add_to_trial_counter();
  Steps test_wait();
  Steps set_keys(const Turn& turn, const Plan& plan, std::span<const Board::Posting> postings);
  Steps announce(const Turn& turn);
  Steps serve_nodes(const Turn& turn, const Plan& plan);
  Steps send_pieces(const Turn& turn, const Plan& plan, Rank node);
  Steps send_through_chunks(const Turn& turn, const Plan& plan, Rank node);
  // Posts one signalled WQE that the turn must wait for.
  Steps post_awaited(const Turn& turn, const Link& link, Wqe& wqe);
  bool take_ready_node(const Turn& turn, Rank& node);
  bool all_completed(const Turn& turn);

  template <class Condition>
  auto until(const Turn& turn, Condition condition) {
    return Until([this, &turn, condition] { return condition() || (tend(turn), condition()); });
  }
  void tend(const Turn& turn);
  void poll();
  std::string describe_node(Rank node) const;

  const Team& team_;
  const Device& device_;
  const Settings& settings_;
  Rank nodes_;
  Rank own_node_;
  Signals signals_;  // Before the chunks, which may take all the device memory that is left.
  Chunks chunks_;
  std::vector<Slot> slots_;
  Links links_;  // Last, so that the NIC stops before any memory goes.
  std::vector<Address> peers_;
  std::uint64_t sending_ticket_ = 0;
};

}  // namespace stretto::mlx5
