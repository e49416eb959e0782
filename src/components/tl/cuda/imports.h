#pragma once

#include <map>

#include "base/log.h"
#include "components/tl/cuda/postbox.h"
#include "components/tl/cuda/runtime.h"

namespace stretto::gpu {

// The allocations of other ranks that this one has mapped, as their Exports asked.
class Imports : Pinned {
 public:
  Imports(Team& team, Postbox& postbox, const Logger& log)
      : team_(team), postbox_(postbox), log_(log) {}

  void read(const Note& request);
  void tend();

 private:
  using Name = std::pair<Rank, std::uint64_t>;
  using Opened = std::unique_ptr<void, DestroyWith<cudaIpcCloseMemHandle>>;

  Team& team_;
  Postbox& postbox_;
  const Logger& log_;
  std::map<Name, Opened> opened_;
  std::vector<Name> to_close_;
};

}  // namespace stretto::gpu
