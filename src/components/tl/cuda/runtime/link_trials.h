#pragma once

#include "components/tl/cuda/ipc/arenas.h"
#include "components/tl/cuda/runtime/topology.h"

namespace stretto::gpu {

// Tries each link before it is used, since a driver may report peer access that an IOMMU or a PCIe
// switch then breaks.
//
// A rank that has mapped a peer's signal pad writes a sample and a flag there, and then says so.
// The peer looks for both, reads the same sample across the link, and replies with its verdict. No
// kernel waits for another rank, so a late one only delays the result.
class LinkTrials : NonMovable {
 public:
  LinkTrials(Team& team, Device& device, const Arenas& arenas, IpcHandleExchange& ipc,
             const Logger& log);

  // These two need the device's CUDA context to be entered. `start` follows the attempt to map the
  // peer's signal pad.
  void start(Rank peer, Link link);
  void handle_message(const IpcMessage& message);
  void progress();
  // Forgets all trials, for a team whose ranks connect anew.
  void start_over() { trials_.assign(trials_.size(), {}); }

  // Whether this rank and `peer` have mapped each other's signal pad and both passed the link, or
  // nullopt until that is known. Both ranks get the same result.
  std::optional<bool> works(Rank peer) const;

 private:
  // The state of one link.
  struct Trial {
    bool use_tma = false;
    bool is_writing = false;
    bool is_checking = false;
    std::optional<bool> own_verdict;
    std::optional<bool> peer_verdict;
  };

  std::uint8_t* faults_of(Rank peer) const {
    return reinterpret_cast<std::uint8_t*>(faults_.get()) + peer;
  }
  bool launch(Rank peer, std::uint8_t* faults);
  void finish(Rank peer, cudaError_t stream_state);
  void give_verdict(Rank peer, std::string_view problem);

  Team& team_;
  Device& device_;
  const Arenas& arenas_;
  IpcHandleExchange& ipc_;
  const Logger& log_;
  std::vector<Trial> trials_;
  DeviceMemory::Allocation faults_;  // Pinned, with a byte for each peer.
  bool has_kernels_ = false;
};

}  // namespace stretto::gpu
