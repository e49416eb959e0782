#pragma once

#include <map>

#include "base/descriptor.h"
#include "base/process.h"
#include "components/tl/shm/shm_queue.h"

namespace stretto::shm {

// Single-copy access to the memory of a local peer, by cross-memory attach or by mapping its heap.
class PeerProcess {
 public:
  // Probes whether the peer's private memory can be read: containers and Yama often forbid that.
  PeerProcess(const Peer& peer, std::uint64_t id_address);

  bool is_readable() const { return readable_; }

  // Copies from the peer's private memory. Returns false if that is not possible.
  bool read(std::uint64_t address, Bytes into) const;

  // Returns the data of an RTS if it is in the peer's heap and that can be mapped, else null.
  const std::byte* view(const Rts& rts);
  void unmap_slabs() { slabs_.clear(); }

  bool has_exited() const { return stretto::has_exited(pid_); }

 private:
  pid_t pid_;
  bool readable_ = true;
  std::map<std::int32_t, Mapping> slabs_;
};

}  // namespace stretto::shm
