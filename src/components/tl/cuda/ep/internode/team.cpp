#include "components/tl/cuda/ep/internode/team.h"

#include "components/tl/cuda/algorithms.h"
#include "components/tl/cuda/ep/intranode/plan_tasks.h"
#include "ep/handle.h"

namespace stretto::gpu {
namespace {

void refuse_masking(const Call& call) {
  if (call.op == Op::plan && ep::details_of<ep::HandleCall>(call).handle.masks) {
    fail(UCC_ERR_NOT_SUPPORTED, "masking is enabled, but GPU memory has it only within a node");
  }
}

}  // namespace

InternodeTeam::~InternodeTeam() {
  device_.close([this] {
    internode_comm_.reset();
    relay_map_.reset();
  });
}

bool InternodeTeam::supports(const Algorithm& /*algorithm*/, const Call& call) const {
  return call.op == Op::count || (is_expert(call.op) && is_connected_.value_or(true));
}

std::optional<SetUpStep> InternodeTeam::missing_set_up(const Algorithm& /*algorithm*/,
                                                       const Call& call) const {
  const bool needs_vote = call.op != Op::count && !is_connected_;
  if (!device_.has_been_tried() && (call.op == Op::count || !internode_comm_)) {
    return TeamDevice::opening;
  }
  return needs_vote ? std::optional(SetUpStep{"the team's first GPU call"}) : std::nullopt;
}

Steps InternodeTeam::set_up(const SetUpStep& step, const Call& call) {
  if (step != TeamDevice::opening) {
    return device_.with_context(connect());
  }
  return device_.open(sample_buffer(call),
                      {node_layout_kernel().function, internode_plan_kernel(false).function,
                       internode_plan_kernel(true).function, internode_dispatch_kernel().function,
                       internode_combine_kernel().function, trial_kernel().function});
}

Steps InternodeTeam::connect() {
  internode_comm_ = std::make_unique<InternodeCommunicator>(team_, settings_, log_);
  try {
    device_.require();
  } catch (const Error& error) {
    log_.warn("rank {} cannot use its GPU: {}", team_.rank(), error.what());
  }
  try {
    co_await internode_comm_->connect(device_.get(), ipc_);
    is_connected_ = true;
  } catch (const Error& error) {
    is_connected_ = false;
    internode_comm_.reset();
    if (team_.failure() != nullptr) {
      throw;
    }
    log_.warn("the team does without tl/cuda between its nodes: {}", error.what());
  }
}

void InternodeTeam::check_arguments(Call& call) {
  refuse_masking(call);
  if (const Device* device = device_.get(); device != nullptr && call.op == Op::plan) {
    const PrimaryContext::Entered entered(device->context());
    checked_handle(call, *device);
  }
}

std::unique_ptr<Task> InternodeTeam::make_task(const Algorithm& algorithm, Call& call) {
  refuse_masking(call);
  Device& device = device_.require();
  const PrimaryContext::Entered entered(device.context());
  switch (call.op) {
    case Op::count:
      if (!relay_map_) {
        relay_map_.emplace(team_, device);
      }
      return make_internode_count(team_, call, device, relay_map_->on_device());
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
  if (is_connected_ == true) {
    internode_comm_->comm().abort();
  }
}

void InternodeTeam::report_faults() {
  if (is_connected_ == true) {
    internode_comm_->report_faults();
  }
}

}  // namespace stretto::gpu
