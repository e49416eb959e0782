#include "components/tl/cuda/runtime/team_device.h"

#include "component/context.h"
#include "component/matmul_call.h"
#include "components/cuda/call_buffers.h"
#include "ep/handle.h"

namespace stretto::gpu {

const void* sample_buffer(const Call& call) {
  switch (call.op) {
    case Op::count:
      return ep::details_of<ep::CountCall>(call).args.routing.topk_idx;
    case Op::plan:
    case Op::dispatch:
    case Op::combine:
      return ep::details_of<ep::HandleCall>(call).handle.plan.routing.topk_idx;
    case Op::matmul_reduce_scatter:
      return matmul_args(call).b.data;
    default:
      return sample_of_collective(call);
  }
}

Steps TeamDevice::open(const void* sample, std::vector<const void*> more_kernels) {
  try {
    return open_ordinal(device_for(sample), std::move(more_kernels));
  } catch (const Error& error) {
    error_ = error;
    has_been_tried_ = true;
    return {};
  }
}

Steps TeamDevice::open_ordinal(int ordinal, std::vector<const void*> more_kernels) {
  try {
    const PrimaryContext::Entered entered(context_.emplace(ordinal));
    device_.emplace(ordinal, *context_, settings_, team_.context().device_memory(), more_kernels);
  } catch (const Error& error) {
    error_ = error;
  }
  has_been_tried_ = true;
  co_return;
}

Device& TeamDevice::require() {
  if (!device_) {
    has_been_tried_ = false;
    throw Error(error_.value());
  }
  return *device_;
}

Steps TeamDevice::with_context(Steps steps) const {
  co_await Until([this, &steps] {
    std::optional<PrimaryContext::Entered> entered;
    if (device_) {
      entered.emplace(*context_);
    }
    return steps.advance();
  });
}

void TeamDevice::close(const std::function<void()>& free_users) {
  if (device_) {
    const PrimaryContext::Entered entered(*context_);
    free_users();
    device_.reset();
    team_.context().device_memory().release_empty_slabs(Heap::never);
  }
}

}  // namespace stretto::gpu
