#pragma once

#include "components/tl/cuda/arenas.h"
#include "components/tl/cuda/links.h"

namespace stretto::gpu {

// A team's ranks, tied to their GPUs and to each other's memory. It is the host's side of a Fabric.
class Binding final : Postbox::Reader, Pinned {
 public:
  // Local. It is of use once the ranks have voted for it. If `team` is one node of `whole`, ranks
  // are named as they are there.
  Binding(Team& team, Device& device, Postbox& postbox, const Settings& settings, const Logger& log,
          const Team* whole = nullptr);
  ~Binding();

  // Takes each rank's GPU, and offers this rank's memory. Returns false if one is out of reach.
  bool survey(std::span<const cudaUUID_t> gpu_of_rank);

  Device& device() const { return device_; }
  Arenas& arenas() { return arenas_; }
  const Settings& settings() const { return settings_; }

  // Handles are numbered in the order of their first posts, which is the same on every rank.
  std::uint32_t take_handle_number() { return handles_++; }

  Fabric fabric_for(const Call& call) const;
  LaunchShape mover_shape(std::uint32_t blocks) const;
  // A call's blocks wait for each other, so those of all ranks on a GPU must fit it at once.
  std::uint32_t blocks_for(std::uint32_t sm_budget) const;
  // Whether ranks can each hold one SM more than that without keeping another rank from starting.
  bool may_start_early() const;

  // Ends this rank's waits, and through them those of its peers. The team is of no use afterwards.
  void abort();
  // Ends the waits for one rank: calls that mask go on without it, and others fail.
  void lose(Rank rank);
  // Why the team's kernels have stopped, if they have.
  std::optional<Error> failure() const;
  void list_awaited(std::vector<Rank>& ranks) const;

 private:
  void read(const Note& note, const Descriptor& memory) override;
  void tend() override;
  Status& status() const { return *reinterpret_cast<Status*>(status_.get()); }
  std::uint32_t tile_bytes() const;

  Team& team_;
  const Team& whole_;
  Device& device_;
  Postbox& postbox_;
  const Settings& settings_;
  const Logger& log_;
  Arenas arenas_;
  BlockCache::Block status_;
  std::uint32_t handles_ = 0;
  Rank ranks_on_gpu_ = 0;
  Link worst_link_ = Link::same_gpu;
};

}  // namespace stretto::gpu
