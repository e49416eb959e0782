#pragma once

#include <atomic>
#include <map>

#include "base/log.h"
#include "components/tl/cuda/postbox.h"
#include "components/tl/cuda/runtime.h"

namespace stretto::gpu {

// The allocations of other ranks that this one has mapped, as their Exports asked.
class Imports : Pinned {
 public:
  // While there is one of these in the process, nothing is unmapped.
  struct Hold : Pinned {
    Hold() { ++holds; }
    ~Hold() { --holds; }
  };

  Imports(Team& team, Postbox& postbox, const Logger& log)
      : team_(team), postbox_(postbox), log_(log) {}

  void read(const Note& request);
  void close_if_idle();
  // The same at the start of a post on `stream`, which is when a busy program is idle.
  void close_before_post(cudaStream_t stream, bool is_captured);

 private:
  using Name = std::pair<Rank, std::uint64_t>;
  using Opened = std::unique_ptr<void, DestroyWith<cudaIpcCloseMemHandle>>;

  static inline std::atomic<int> holds = 0;

  Team& team_;
  Postbox& postbox_;
  const Logger& log_;
  std::map<Name, Opened> opened_;
  std::vector<Name> to_close_;
};

}  // namespace stretto::gpu
