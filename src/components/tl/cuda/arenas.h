#pragma once

#include <array>
#include <optional>

#include "components/cuda/virtual_memory.h"
#include "components/tl/cuda/device.h"
#include "components/tl/cuda/kernels/fabric.h"
#include "components/tl/cuda/postbox.h"
#include "core/team.h"

namespace stretto::gpu {

// The parts of a rank's workspace. Most teams need only the first, so the others are allocated at
// their first use.
enum class Part : std::uint8_t {
  mailbox,  // With the start of the window, which serves as a small one.
  window,   // The rest of it.
  rings
};

// The GPU memory of a team's ranks, mapped at equal distances so that a kernel needs no table.
//
// A rank's arena is its workspace, followed by room for the slabs of its heap. No part of a
// workspace is unmapped while the team lives, so a captured graph stays valid.
class Arenas : NonMovable {
 public:
  Arenas(Team& team, Device& device, Postbox& postbox, const Settings& settings, const Logger& log);
  ~Arenas();

  std::byte* base() const { return range_.bytes().data(); }
  std::size_t stride() const { return stride_; }
  std::size_t rings_offset() const { return start_of(Part::rings); }
  std::size_t slabs_offset() const { return bounds_.back(); }
  // Of the parts that this rank has allocated.
  std::size_t workspace_bytes() const;
  // Of the small window or the whole one, by the part in which it ends.
  std::uint32_t half_window_bytes(Part part) const;

  void allocate(Part part);
  // The peer answers with its own part, if it can.
  void offer(Part part, Rank peer);
  void offer_to_all(Part part);
  void read(const Note& note, const Descriptor& memory, bool reachable);

  // Whether the two have mapped each other's part, once that is known. Both find the same.
  std::optional<bool> shares_with(Part part, Rank peer) const;
  bool shares_with_all(Part part) const;
  std::uint64_t mapped_ranks() const { return state_of(Part::mailbox).mapped; }

  // For collectives, which can do without. It is granted if UCC_TL_CUDA_WINDOWS allows.
  void wish_for_window() { wishes_for_window_ = true; }
  // For calls that cannot. Such a window does not count against that setting.
  void require_window();
  void tend();

  // Tells this rank's kernels how many of its slabs all peers have mapped.
  void advertise_slabs(std::uint64_t count);
  // Returns whether that worked.
  bool map_for_peer(const Note& offer, const Descriptor& memory);
  void unmap_for_peer(Rank peer, std::size_t offset) { range_.unmap(peer * stride_ + offset); }

 private:
  // Each set has a bit for every rank.
  struct State {
    std::shared_ptr<const Descriptor> memory;
    RankSet offered = 0;
    RankSet accepted = 0;
    RankSet mapped = 0;
    RankSet refused = 0;  // By either side.
  };

  std::size_t start_of(Part part) const { return bounds_[static_cast<std::size_t>(part)]; }
  std::size_t bytes_of(Part part) const;
  State& state_of(Part part) { return states_[static_cast<std::size_t>(part)]; }
  const State& state_of(Part part) const { return states_[static_cast<std::size_t>(part)]; }
  Advertised& advertised() const { return *reinterpret_cast<Advertised*>(advertised_.get()); }
  void offer_in_return(Part part, Rank peer);
  bool may_have_window();
  void publish();

  Team& team_;
  Device& device_;
  Postbox& postbox_;
  const Settings& settings_;
  const Logger& log_;
  std::array<std::size_t, 4> bounds_;
  std::size_t stride_;
  AddressRange range_;
  Stager::Block advertised_;  // Pinned, so that copying it to the device does not wait.
  std::array<State, 3> states_;
  bool wishes_for_window_ = false;
  bool window_is_counted_ = false;
};

}  // namespace stretto::gpu
