#include "components/tl/cuda/ep/internode/team.h"

#include "components/tl/cuda/algorithms.h"
#include "core/staging/device_memory.h"
#include "core/staging/stager.h"
#include "ep/handle.h"

namespace stretto::gpu {

InternodeTeam::~InternodeTeam() {
  if (context_) {
    Stager::release_streams(team_.context());
    const PrimaryContext::Entered entered(*context_);
    internode_comm_.reset();
    device_.reset();
    release_empty_slabs(team_.context(), Heap::never);
  }
}

void InternodeTeam::open_device(const stretto_ep_routing_t& routing) const {
  if (!device_) {
    Stager::release_streams(team_.context());
    const int ordinal = device_for(routing.topk_idx);
    const PrimaryContext::Entered entered(context_.emplace(ordinal));
    device_.emplace(ordinal, *context_, settings_, Stager::of(team_.context()));
    device_->load(node_layout_kernel().function);
  }
}

void InternodeTeam::open_internode_comm(const stretto_ep_routing_t& routing) const {
  voted_ = true;
  std::optional<PrimaryContext::Entered> entered;
  try {
    open_device(routing);
    entered.emplace(*context_);
  } catch (const Error& error) {
    log_.warn("rank {} cannot use its GPU: {}", team_.rank(), error.what());
  }
  try {
    internode_comm_ = std::make_unique<InternodeCommunicator>(team_, entered ? &*device_ : nullptr,
                                                              ipc_, settings_, log_);
  } catch (const Error& error) {
    if (error.status() == UCC_ERR_TIMED_OUT || team_.failure() != nullptr) {
      team_.fail(error);  // Ranks may now disagree on the vote's result.
      throw;
    }
    log_.warn("the team does without tl/cuda between its nodes: {}", error.what());
  }
}

bool InternodeTeam::supports(const Algorithm& /*algorithm*/, const Call& call) const {
  if (call.op == Op::plan && !voted_) {
    open_internode_comm(ep::details_of<ep::HandleCall>(call).handle.plan.routing);
  }
  const bool uses_handle = call.op == Op::plan || call.op == Op::dispatch || call.op == Op::combine;
  return call.op == Op::count || (uses_handle && internode_comm_ != nullptr);
}

std::unique_ptr<Task> InternodeTeam::make_task(const Algorithm& algorithm, Call& call) {
  if (call.op == Op::count) {
    open_device(ep::details_of<ep::CountCall>(call).args.routing);
  }
  const PrimaryContext::Entered entered(*context_);
  switch (call.op) {
    case Op::count:
      return make_internode_count(team_, call, *device_);
    case Op::plan:
      return make_internode_plan(
          team_, call, *internode_comm_,
          static_cast<const CudaAlgorithm&>(algorithm).method == Method::low_latency);
    case Op::dispatch:
      return make_internode_dispatch(team_, call, *internode_comm_);
    default:
      return make_internode_combine(team_, call, *internode_comm_);
  }
}

void InternodeTeam::on_failure() noexcept {
  if (internode_comm_) {
    internode_comm_->comm().abort();
  }
}

void InternodeTeam::report_faults() {
  if (internode_comm_) {
    internode_comm_->report_faults();
  }
}

}  // namespace stretto::gpu
