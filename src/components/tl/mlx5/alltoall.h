#pragma once

#include "components/tl/mlx5/offload.h"
#include "core/task.h"

namespace stretto::mlx5 {

// One request. It gives the NIC the caller's own buffers, unless the call is in place or the ranks
// of a node are not consecutive.
class AlltoallTask final : public Task {
 public:
  AlltoallTask(Team& team, Call& call, Offload& offload, const Plan& plan);

  bool close() noexcept override;
  void list_awaited(std::vector<Rank>& ranks) const override;

 private:
  Steps run() override;
  Buffers register_buffers();
  void pack();
  void unpack();

  bool on_host() const { return call().memory == MemoryKind::host; }
  Bytes block(const PooledArray<std::byte>& packed, Rank position) const {
    return packed.span().subspan(position * plan_.message, plan_.message);
  }

  Offload& offload_;
  Node& node_;
  std::span<const Rank> packed_order_;
  Plan plan_;
  std::optional<Turn> turn_;  // Set from a run's start until it has succeeded.
  PooledArray<std::byte> packed_send_;
  PooledArray<std::byte> packed_receive_;
  Registrations::Lease send_;
  Registrations::Lease receive_;
};

}  // namespace stretto::mlx5
