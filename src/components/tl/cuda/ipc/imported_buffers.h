#pragma once

#include <atomic>
#include <list>
#include <map>

#include "components/tl/cuda/ipc/handle_exchange.h"
#include "components/tl/cuda/runtime/device.h"

namespace stretto::gpu {

// The peers' allocations that this rank has opened with CUDA IPC, as their ExportedBuffers asked.
class ImportedBuffers : NonMovable {
 public:
  ImportedBuffers(Team& team, Device& device, IpcHandleExchange& ipc, const Logger& log)
      : team_(team), device_(device), ipc_(ipc), log_(log) {}

  void handle_message(const IpcMessage& request);
  void close_all_of(Rank owner);
  // Tells the owners which allocations have been closed, and which are delayed.
  void progress();

 private:
  using Name = std::pair<Rank, std::uint64_t>;
  using Opened = std::unique_ptr<void, DestroyWith<cudaIpcCloseMemHandle>>;

  struct Closing {
    Name name;
    std::shared_ptr<std::atomic<bool>> is_done;
    bool owner_knows_of_delay = false;
  };

  void open(const IpcMessage& request);
  void close(const Name& name);

  Team& team_;
  Device& device_;
  IpcHandleExchange& ipc_;
  const Logger& log_;
  std::map<Name, Opened> opened_;
  std::list<Closing> closing_;
};

}  // namespace stretto::gpu
