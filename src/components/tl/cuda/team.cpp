#include "components/tl/cuda/team.h"

#include "components/tl/cuda/kernel_task.h"
#include "components/tl/cuda/vote.h"
#include "ep/handle.h"

namespace stretto::gpu {
namespace {

// A buffer of a call that may be the team's first. It is null on a rank with nothing to move.
const void* sample_buffer(const Call& call) {
  switch (call.op) {
    case Op::count:
      return ep::details_of<ep::CountCall>(call).args.routing.topk_idx;
    case Op::plan:
      return ep::details_of<ep::HandleCall>(call).handle.plan.routing.topk_idx;
    default:
      return call.dst.data();
  }
}

int device_of(const Call& call) {
  const std::optional<PointerFacts> facts = inspect(sample_buffer(call));
  return facts && facts->kind == MemoryKind::cuda ? facts->device : current_device();
}

}  // namespace

CudaTeam::~CudaTeam() {
  if (context_) {
    const PrimaryContext::Entered entered(*context_);
    binding_.reset();
    device_.reset();
  }
}

void CudaTeam::open_device(const Call& call) const {
  if (!device_) {
    const int ordinal = device_of(call);
    const PrimaryContext::Entered entered(context_.emplace(ordinal));
    device_.emplace(ordinal, *context_, settings_);
  }
}

void CudaTeam::bind(const Call& call) const {
  voted_ = true;
  std::optional<PrimaryContext::Entered> entered;
  try {
    open_device(call);
    entered.emplace(*context_);
    binding_.emplace(team_, *device_, postbox_, settings_, log_);
  } catch (const Error& error) {
    log_.warn("rank {} cannot use its GPU: {}", team_.rank(), error.what());
  }
  try {
    if (!vote_on_binding(team_, binding_ ? &*binding_ : nullptr)) {
      log_.info("some rank cannot share its GPU, so the team does without tl/cuda");
      binding_.reset();
    }
  } catch (const Error& error) {
    binding_.reset();
    team_.fail(error);  // Ranks may now differ in what they think of the vote.
    throw;
  }
}

bool CudaTeam::supports(const Algorithm& /*algorithm*/, const Call& call) const {
  if (is_local(call.op)) {
    return true;
  }
  if (call.lane != 0) {
    return false;  // Kernels match in the order of their launches.
  }
  if (!voted_) {
    bind(call);
  }
  return binding_.has_value();
}

std::unique_ptr<Task> CudaTeam::make_task(const Algorithm& algorithm, Call& call) {
  open_device(call);
  const PrimaryContext::Entered entered(*context_);
  const bool low_latency = static_cast<const CudaAlgorithm&>(algorithm).low_latency;
  switch (call.op) {
    case Op::count:
      return make_count(team_, call, *device_);
    case Op::plan:
      return make_plan(team_, call, *binding_, low_latency);
    case Op::dispatch:
      return make_dispatch(team_, call, *binding_, low_latency);
    case Op::combine:
      return make_combine(team_, call, *binding_);
    default:
      return make_alltoall(team_, call, *binding_);
  }
}

}  // namespace stretto::gpu
