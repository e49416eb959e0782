#pragma once

#include <map>

#include "base/descriptor.h"
#include "base/process.h"
#include "components/tl/shm/lane.h"

namespace stretto::shm {

// What this process can do to a local peer without the peer's help.
class PeerProcess {
 public:
  // Probes whether its private memory can be read: containers and Yama often forbid it.
  PeerProcess(const Peer& peer, std::uint64_t id_address);

  bool is_readable() const { return readable_; }

  // Copies from its private memory. Returns false if that is not possible.
  bool read(std::uint64_t address, Bytes into) const;

  // The offered bytes, if they lie in its heap and that can be mapped. Otherwise null.
  const std::byte* view(const Offer& offer);

  bool has_exited() const { return stretto::has_exited(pid_); }

 private:
  pid_t pid_;
  bool readable_ = true;
  std::map<std::int32_t, Mapping> slabs_;
};

}  // namespace stretto::shm
