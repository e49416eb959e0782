#include "components/tl/cuda/ep/internode/team.h"

#include "components/tl/cuda/algorithms.h"
#include "components/tl/cuda/ep/intranode/plan_tasks.h"
#include "ep/handle.h"

namespace stretto::gpu {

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
  return open_device(sample_buffer(call));
}

Steps InternodeTeam::open_device(const void* sample) {
  return finish_opening(device_.open(
      sample, {node_layout_kernel().function, internode_plan_kernel(false).function,
               internode_plan_kernel(true).function, internode_dispatch_kernel().function,
               internode_combine_kernel().function, trial_kernel().function}));
}

// The map is copied now, since a later count may be made during a capture.
Steps InternodeTeam::finish_opening(Steps opening) {
  co_await opening;
  if (Device* device = device_.get()) {
    const PrimaryContext::Entered entered(device->context());
    nodes_on(*device);
  }
}

const RelayMap& InternodeTeam::nodes_on(Device& device) {
  return (relay_map_ ? *relay_map_ : relay_map_.emplace(team_, team_.nodes(), device)).on_device();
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

void InternodeTeam::check_masking(const Call& call) const {
  if (call.op == Op::plan && internode_comm_) {
    require(ep::details_of<ep::HandleCall>(call).handle.masks == internode_comm_->network().masks(),
            "between nodes, stretto_ep_enable_masking must come before the team's first GPU plan");
  }
}

void InternodeTeam::check_arguments(Call& call) {
  check_masking(call);
  if (const Device* device = device_.get(); device != nullptr && call.op == Op::plan) {
    const PrimaryContext::Entered entered(device->context());
    checked_handle(call, *device);
  }
}

std::unique_ptr<Task> InternodeTeam::make_task(const Algorithm& algorithm, Call& call) {
  check_masking(call);
  Device& device = device_.require();
  const PrimaryContext::Entered entered(device.context());
  switch (call.op) {
    case Op::count:
      return make_internode_count(team_, call, device, nodes_on(device));
    case Op::plan:
      return make_internode_plan(
          team_, call, *internode_comm_, nodes_on(device),
          static_cast<const CudaAlgorithm&>(algorithm).method == Method::low_latency);
    case Op::dispatch:
      return make_internode_dispatch(team_, call, *internode_comm_);
    default:
      return make_internode_combine(team_, call, *internode_comm_);
  }
}

bool InternodeTeam::copy_mask(std::int32_t* masked, void* stream) {
  if (is_connected_ == true) {
    internode_comm_->comm().copy_mask(masked, static_cast<cudaStream_t>(stream));
  } else {
    write_mask(team_, masked, static_cast<cudaStream_t>(stream));
  }
  return true;
}

void InternodeTeam::await_replays() const {
  if (is_connected_ == true) {
    internode_comm_->comm().await_replays();
  }
}

void InternodeTeam::end_generation() {
  if (is_connected_ == true) {
    internode_comm_->end_generation(ipc_);
  } else {
    is_connected_.reset();
  }
}

Steps InternodeTeam::begin_generation(const Generation& generation) {
  if (!generation.uses_device) {
    return {};
  }
  if (device_.get() == nullptr) {
    open_device(nullptr).advance();
  }
  return device_.with_context(reconnect(generation));
}

Steps InternodeTeam::reconnect(Generation generation) {
  if (!internode_comm_) {
    internode_comm_ = std::make_unique<InternodeCommunicator>(team_, settings_, log_);
  }
  try {
    co_await internode_comm_->begin_generation(device_.get(), ipc_, generation);
    is_connected_ = true;
  } catch (...) {
    if (is_connected_ != true) {  // Otherwise the program may have graphs that use it.
      internode_comm_.reset();
    }
    throw;
  }
}

void InternodeTeam::on_loss(Rank rank) noexcept {
  if (is_connected_ == true) {
    internode_comm_->lose(rank);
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
