#pragma once

#include <deque>
#include <vector>

#include "components/tl/cuda/channels/copy_context.h"
#include "core/proxy_device.h"

namespace stretto::gpu {

// A proxy's copies, on a stream of their own.
class CopyStream final : public proxy::CopyQueue {
 public:
  // `staging` is the pinned memory from which copies to the GPU start.
  CopyStream(const CopyContext& context, std::vector<ConstBytes> staging);
  ~CopyStream() override;

  void start(std::span<const Copy> batch) override;
  std::uint64_t ended() override;

 private:
  void enqueue(const Copy& copy) const;
  void enqueue_as_two_rows(const Copy& copy) const;

  const CopyContext& context_;
  std::vector<ConstBytes> staging_;
  Stream stream_;
  std::deque<Event> open_events_;  // One behind each batch.
  std::vector<Event> spare_events_;
  std::uint64_t ended_ = 0;
};

}  // namespace stretto::gpu
