#include "components/tl/cuda/across/far_team.h"

#include "components/tl/cuda/algorithms.h"
#include "core/staging/device_memory.h"
#include "core/staging/stager.h"
#include "ep/handle.h"

namespace stretto::gpu {

FarTeam::~FarTeam() {
  if (context_) {
    Stager::release_streams(team_.context());
    const PrimaryContext::Entered entered(*context_);
    harbour_.reset();
    device_.reset();
    release_empty_slabs(team_.context(), Heap::never);
  }
}

void FarTeam::open_device(const stretto_ep_routing_t& routing) const {
  if (!device_) {
    Stager::release_streams(team_.context());
    const int ordinal = device_for(routing.topk_idx);
    const PrimaryContext::Entered entered(context_.emplace(ordinal));
    device_.emplace(ordinal, *context_, settings_, Stager::of(team_.context()));
    device_->load(survey_kernel().function);
  }
}

void FarTeam::open_harbour(const stretto_ep_routing_t& routing) const {
  voted_ = true;
  std::optional<PrimaryContext::Entered> entered;
  try {
    open_device(routing);
    entered.emplace(*context_);
  } catch (const Error& error) {
    log_.warn("rank {} cannot use its GPU: {}", team_.rank(), error.what());
  }
  try {
    harbour_ =
        std::make_unique<Harbour>(team_, entered ? &*device_ : nullptr, postbox_, settings_, log_);
  } catch (const Error& error) {
    if (error.status() == UCC_ERR_TIMED_OUT || team_.failure() != nullptr) {
      team_.fail(error);  // Ranks may now differ in what they think of the vote.
      throw;
    }
    log_.warn("the team does without tl/cuda between its nodes: {}", error.what());
  }
}

bool FarTeam::supports(const Algorithm& /*algorithm*/, const Call& call) const {
  if (call.op == Op::plan && !voted_) {
    open_harbour(ep::details_of<ep::HandleCall>(call).handle.plan.routing);
  }
  const bool uses_handle = call.op == Op::plan || call.op == Op::dispatch || call.op == Op::combine;
  return call.op == Op::count || (uses_handle && harbour_ != nullptr);
}

std::unique_ptr<Task> FarTeam::make_task(const Algorithm& algorithm, Call& call) {
  if (call.op == Op::count) {
    open_device(ep::details_of<ep::CountCall>(call).args.routing);
  }
  const PrimaryContext::Entered entered(*context_);
  switch (call.op) {
    case Op::count:
      return make_far_count(team_, call, *device_);
    case Op::plan:
      return make_far_plan(
          team_, call, *harbour_,
          static_cast<const CudaAlgorithm&>(algorithm).method == Method::low_latency);
    case Op::dispatch:
      return make_far_dispatch(team_, call, *harbour_);
    default:
      return make_far_combine(team_, call, *harbour_);
  }
}

void FarTeam::on_failure() noexcept {
  if (harbour_) {
    harbour_->binding().abort();
  }
}

void FarTeam::report_faults() {
  if (harbour_) {
    harbour_->report_faults();
  }
}

}  // namespace stretto::gpu
