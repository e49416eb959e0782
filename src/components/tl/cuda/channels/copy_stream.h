#pragma once

#include <deque>
#include <vector>

#include "components/tl/cuda/runtime.h"
#include "proxy/device.h"

namespace stretto::gpu {

// A proxy's copies, on a stream of their own.
class CopyStream final : public proxy::CopyQueue {
 public:
  explicit CopyStream(const PrimaryContext& context);
  ~CopyStream() override;

  void start(std::span<const Copy> batch) override;
  std::uint64_t ended() override;

 private:
  const PrimaryContext& context_;
  Stream stream_;
  std::deque<Event> open_events_;  // One behind each batch.
  std::vector<Event> spare_events_;
  std::uint64_t ended_ = 0;
  // The batch, as CUDA takes it.
  std::vector<void*> destinations_;
  std::vector<const void*> sources_;
  std::vector<std::size_t> sizes_;
};

}  // namespace stretto::gpu
