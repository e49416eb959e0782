#pragma once

#include "components/cuda/primary_context.h"
#include "components/cuda/virtual_memory.h"
#include "memory/heap.h"

namespace stretto::gpu {

// A slab of GPU memory that other processes can map by file descriptor.
class DeviceSlab : public Slab {
 public:
  DeviceSlab(int ordinal, std::size_t least_bytes) : context_(ordinal) {
    const PrimaryContext::Entered entered(context_);
    bytes = range_.emplace(ordinal, round_up(least_bytes, page_bytes(ordinal))).bytes();
    range_->create(0, bytes.size());
    kind = MemoryKind::cuda;
    device = ordinal;
  }
  ~DeviceSlab() override {
    const PrimaryContext::Entered entered(context_);
    range_.reset();
  }

  Descriptor share() const override { return range_->share(0); }

  // Freeing pinned memory waits for all kernels. So would synchronising, but that invalidates a
  // capture.
  void await_kernels() const override {
    const PrimaryContext::Entered entered(context_);
    if (void* page = nullptr; driver().pin(&page, 1, 0) == CUDA_SUCCESS) {
      driver().unpin(page);
    }
  }

 private:
  PrimaryContext context_;
  std::optional<AddressRange> range_;
};

}  // namespace stretto::gpu
