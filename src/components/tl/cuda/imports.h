#pragma once

#include <atomic>
#include <list>
#include <map>

#include "components/tl/cuda/device.h"
#include "components/tl/cuda/postbox.h"

namespace stretto::gpu {

// The allocations of other ranks that this one has mapped, as their Exports asked.
class Imports : NonMovable {
 public:
  Imports(Team& team, Device& device, Postbox& postbox, const Logger& log)
      : team_(team), device_(device), postbox_(postbox), log_(log) {}

  void read(const Note& request);
  void close_all_of(Rank owner);
  // Tells the owners what has been closed, and what has to wait.
  void tend();

 private:
  using Name = std::pair<Rank, std::uint64_t>;
  using Opened = std::unique_ptr<void, DestroyWith<cudaIpcCloseMemHandle>>;

  struct Closing {
    Name name;
    std::shared_ptr<std::atomic<bool>> is_done;
    bool owner_knows_of_delay = false;
  };

  void open(const Note& request);
  void close(const Name& name);

  Team& team_;
  Device& device_;
  Postbox& postbox_;
  const Logger& log_;
  std::map<Name, Opened> opened_;
  std::list<Closing> closing_;
};

}  // namespace stretto::gpu
