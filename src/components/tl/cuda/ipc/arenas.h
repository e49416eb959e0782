#pragma once

#include <array>
#include <optional>

#include "component/team.h"
#include "components/cuda/virtual_memory.h"
#include "components/tl/cuda/device/communicator.h"
#include "components/tl/cuda/ipc/handle_exchange.h"
#include "components/tl/cuda/runtime/device.h"

namespace stretto::gpu {

// The parts of a rank's workspace. Most teams need only the first, so the others are allocated at
// their first use.
enum class WorkspacePart : std::uint8_t {
  signal_pad,  // Includes the start of the window, which serves as a small window.
  window,      // The rest of the window.
  rings,
  send_buffers
};
inline constexpr std::size_t workspace_parts = 4;

// The arenas of a team's ranks, mapped at a fixed stride so that a kernel needs no address table.
//
// A rank's arena is its workspace, followed by address space for the slabs of its heap. No part of
// a workspace moves while the team lives, so a captured graph stays valid.
class Arenas : NonMovable {
 public:
  Arenas(Team& team, Device& device, IpcHandleExchange& ipc, const Settings& settings,
         const Logger& log);
  ~Arenas();

  std::byte* base() const { return range_.bytes().data(); }
  std::size_t stride() const { return stride_; }
  std::size_t rings_offset() const { return start_of(WorkspacePart::rings); }
  std::size_t send_buffers_offset() const { return start_of(WorkspacePart::send_buffers); }
  std::size_t slabs_offset() const { return bounds_.back(); }
  // The size of the parts that this rank has allocated.
  std::size_t workspace_bytes() const;
  // Half the size of the small window for `signal_pad`, or of the whole window for `window`.
  std::uint32_t half_window_bytes(WorkspacePart part) const;

  void allocate(WorkspacePart part);
  // Asks the peer to map this rank's part. The peer exports its own in return, if it can.
  void export_to(WorkspacePart part, Rank peer);
  void export_to_all(WorkspacePart part);
  void handle_message(const IpcMessage& message, const Descriptor& memory, bool reachable);

  // Whether this rank and `peer` have mapped each other's part, or nullopt until that is known.
  // Both ranks get the same result.
  std::optional<bool> shares_with(WorkspacePart part, Rank peer) const;
  bool shares_with_all(WorkspacePart part) const;
  std::uint64_t mapped_ranks() const { return state_of(WorkspacePart::signal_pad).mapped; }

  // Requests the whole window for collectives, which also work without it. The request is granted
  // if UCC_TL_CUDA_WINDOWS allows.
  void request_window() { wants_window_ = true; }
  // Allocates the whole window for calls that need it. It is exempt from UCC_TL_CUDA_WINDOWS.
  void require_window();
  void progress();

  // Does without a masked peer. Kernels still write to its signal pad, so it gets a placeholder.
  void leave_out(Rank peer);
  // For an idle team: unmaps the peers' signal pads and windows, and gives this rank a new signal
  // pad at the same address, which no other process has mapped.
  void start_over(Epoch first);

  // Tells this rank's kernels how many of its slabs all peers have mapped.
  void advertise_slabs(std::uint64_t count);
  // Starts a copy to this rank's signal pad. It waits for nothing if `bytes` are pinned.
  void publish(std::size_t offset, ConstBytes bytes);
  // Maps a peer's memory into its arena, and returns whether that succeeded.
  bool map_for_peer(const IpcMessage& request, const Descriptor& memory);
  void unmap_for_peer(Rank peer, std::size_t offset) { range_.unmap(peer * stride_ + offset); }

 private:
  // The mapping state of one part, with a bit for each peer.
  struct State {
    std::shared_ptr<const Descriptor> memory;
    RankSet exported = 0;
    RankSet accepted = 0;
    RankSet mapped = 0;
    RankSet refused = 0;  // By either side.
  };

  std::size_t start_of(WorkspacePart part) const { return bounds_[static_cast<std::size_t>(part)]; }
  std::size_t bytes_of(WorkspacePart part) const;
  State& state_of(WorkspacePart part) { return states_[static_cast<std::size_t>(part)]; }
  const State& state_of(WorkspacePart part) const {
    return states_[static_cast<std::size_t>(part)];
  }
  Advertised& advertised() const { return *reinterpret_cast<Advertised*>(advertised_.get()); }
  void make_signal_pad();
  void clear_signal_pad(Rank owner);
  void export_in_return(WorkspacePart part, Rank peer);
  bool may_have_window();
  void publish();

  Team& team_;
  Device& device_;
  IpcHandleExchange& ipc_;
  const Settings& settings_;
  const Logger& log_;
  std::array<std::size_t, workspace_parts + 1> bounds_;
  std::size_t stride_;
  AddressRange range_;
  DeviceMemory::Allocation advertised_;  // Pinned, so that copying it to the device does not wait.
  std::array<State, workspace_parts> states_;
  RankSet left_out_ = 0;
  bool wants_window_ = false;
  bool window_is_counted_ = false;
};

}  // namespace stretto::gpu
