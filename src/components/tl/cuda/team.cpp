#include "components/tl/cuda/team.h"

#include <algorithm>

#include "component/context.h"
#include "component/service.h"
#include "components/cuda/call_buffers.h"
#include "components/tl/cuda/collectives/transfers.h"
#include "components/tl/cuda/ep/buffered/tasks.h"
#include "components/tl/cuda/ep/intranode/plan_tasks.h"
#include "components/tl/cuda/ep/short/tasks.h"
#include "components/tl/cuda/runtime/connect.h"
#include "components/tl/cuda/runtime/kernel_task.h"
#include "components/tl/cuda/suits_nccl.h"

namespace stretto::gpu {
namespace {

constexpr SetUpStep connecting{"the team's first GPU call"};
constexpr SetUpStep sharing_semaphores{"the team's first copy_engine call"};
constexpr SetUpStep sharing_windows{"sharing the GPUs' windows"};
constexpr SetUpStep sharing_send_buffers{"the team's first deferred plan"};
constexpr SetUpStep preparing_matmul{.activity = "the team's first fused matmul",
                                     .waits_for_device = true};

const ep::Handle* handle_of(const Call& call) {
  return is_expert(call.op) && !is_local(call.op) ? &ep::details_of<ep::HandleCall>(call).handle
                                                  : nullptr;
}

bool supports_multicast(int device) {
  int value = 0;
  driver().device_attribute(&value, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, device);
  return value != 0;
}

}  // namespace

CudaTeam::~CudaTeam() {
  try {
    if (!has_tried_communicator_) {
      ipc_.drop_unread(team_);
    }
  } catch (const Error& error) {
    log_.warn("{}", error.what());
  }
  device_.close([this] {
    comm_.reset();
    matmuls_.close();
  });
}

// Default rules are set before the links are known, so an algorithm declines here if the links do
// not suit it.
bool CudaTeam::suits(const CudaAlgorithm& algorithm, const Call& call) const {
  switch (algorithm.method) {
    case Method::one_shot: {
      const std::uint64_t block = agreed_longest_block(call);
      return block <= longest_one_shot_block(team_.size()) &&
             (!is_connected_ || prefers_packets(comm_->worst_link(), team_.size(), block) ||
              std::ranges::count(named_by_rules_, &algorithm) != 0);
    }
    case Method::copy_engine:
      return has_semaphores_.value_or(true);
    default:
      return true;
  }
}

bool CudaTeam::supports(const Algorithm& algorithm, const Call& call) const {
  const auto& own = static_cast<const CudaAlgorithm&>(algorithm);
  if (is_local(call.op)) {
    return true;
  }
  if (is_send_recv(call)) {
    return own.method == Method::standard &&
           (comm_ ? is_pair_connected(team_, *comm_, other_of_pair(call.group)).value_or(true)
                  : !has_tried_communicator_);
  }
  if (call.domain != 0) {
    return false;  // Kernels match in the order of their launches.
  }
  const Datatype type = call.reduction.type();
  if (reduces(call.op) && (type.generic() != nullptr || !kernels_can_reduce(type.handle()))) {
    return false;
  }
  return is_connected_.value_or(true) && suits(own, call);
}

bool CudaTeam::yields(const Algorithm& /*algorithm*/, const Call& call, bool has_user_rule) const {
  return !has_user_rule && is_connected_ == true && call.domain == 0 &&
         suits_nccl(comm_->worst_link(), has_switch_reduction_, call);
}

std::optional<SetUpStep> CudaTeam::missing_set_up(const Algorithm& algorithm,
                                                  const Call& call) const {
  if (!device_.has_been_tried() && (is_local(call.op) || !has_tried_communicator_)) {
    return TeamDevice::opening;
  }
  if (is_local(call.op)) {
    return std::nullopt;
  }
  if (is_send_recv(call)) {
    const Rank peer = other_of_pair(call.group);
    return comm_ && is_pair_connected(team_, *comm_, peer).has_value()
               ? std::nullopt
               : std::optional(SetUpStep{"the first GPU call", peer});
  }
  const bool uses_copy_engine =
      static_cast<const CudaAlgorithm&>(algorithm).method == Method::copy_engine;
  if (!is_connected_) {
    return connecting;
  }
  if (uses_copy_engine && !has_semaphores_) {
    return sharing_semaphores;
  }
  if ((uses_copy_engine || is_expert(call.op)) && !has_windows_) {
    return sharing_windows;
  }
  if (!has_send_buffers_ && has_deferred_plan(call)) {
    return sharing_send_buffers;
  }
  if (call.op == Op::matmul_reduce_scatter && !matmuls_.is_set_up()) {
    return preparing_matmul;
  }
  return std::nullopt;
}

Steps CudaTeam::set_up(const SetUpStep& step, const Call& call) {
  if (step == TeamDevice::opening) {
    return device_.open(sample_buffer(call));
  }
  if ((step == connecting || step == sharing_windows) && is_expert(call.op) &&
      team_.outlives_losses()) {
    has_waiting_post_ = false;
    return device_.with_context(connect_masking_team(/*generation=*/nullptr));
  }
  return device_.with_context(step.peer                    ? connect_peer(*step.peer)
                              : step == connecting         ? connect_team()
                              : step == sharing_semaphores ? share_semaphores()
                              : step == sharing_windows    ? share_windows()
                              : step == sharing_send_buffers
                                  ? share_send_buffers()
                                  : matmuls_.set_up(team_, comm_->device()));
}

void CudaTeam::open_communicator() {
  if (std::exchange(has_tried_communicator_, true)) {
    return;
  }
  try {
    comm_.emplace(team_, device_.require(), ipc_, settings_, log_);
    if (generation_ != 0) {  // The other ranks count from that generation's first epoch.
      comm_->end_generation();
      comm_->begin_generation(generation_);
    }
  } catch (const Error& error) {
    comm_.reset();
    log_.warn("rank {} cannot use its GPU: {}", team_.rank(), error.what());
    ipc_.close(team_);
  }
}

// The communicator is kept after a failed vote, since pairs of ranks may still reach each other.
Steps CudaTeam::connect_team() {
  open_communicator();
  bool is_connected = false;
  co_await vote_on_communicator(team_, comm_ ? &*comm_ : nullptr, is_connected);
  if (is_connected && team_.size() > 2) {
    has_switch_reduction_ = supports_multicast(comm_->device().ordinal());
    Channel channel = team_.service_channel("cuda multicast");
    Steps voting = or_fail_team(team_, agree(channel, has_switch_reduction_,
                                             [](bool& mine, bool theirs) { mine &= theirs; }));
    co_await voting;
  }
  is_connected_ = is_connected;
  if (!is_connected) {
    log_.info("some rank cannot share its GPU, so the team's collectives do without tl/cuda");
  }
  named_by_rules_ = team_.algorithms_named_by_rules(transport_);
}

Steps CudaTeam::connect_peer(Rank peer) {
  open_communicator();
  if (comm_) {
    co_await connect_pair(team_, *comm_, peer);
  }
}

Steps CudaTeam::share_semaphores() {
  bool all_have_them = false;
  co_await vote_on_semaphores(team_, *comm_, all_have_them);
  has_semaphores_ = all_have_them;
}

Steps CudaTeam::share_windows() {
  co_await connect_windows(team_, *comm_);
  has_windows_ = true;
}

Steps CudaTeam::share_send_buffers() {
  co_await connect_send_buffers(team_, *comm_);
  has_send_buffers_ = true;
}

bool CudaTeam::has_deferred_plan(const Call& call) const {
  const ep::Handle* handle = handle_of(call);
  return handle != nullptr && defers_plan(*handle, settings_);
}

void CudaTeam::check_arguments(Call& call) {
  const Device* device = device_.get();
  if (device == nullptr) {
    return;
  }
  const PrimaryContext::Entered entered(device->context());
  if (call.op == Op::plan) {
    checked_handle(call, *device);
  } else if (call.op == Op::dispatch && comm_) {
    make_ep_dispatch(team_, call, *comm_, /*low_latency=*/false);  // Making it needs no peer.
  } else if (call.op == Op::combine && comm_) {
    make_ep_combine(team_, call, *comm_);
  } else if (call.op == Op::matmul_reduce_scatter) {
    check_matmul_buffers(*device, call);
  } else if (is_send_recv(call)) {
    device->require_device_accessible(call.src.data(), "the buffer");
  } else if (!is_expert(call.op)) {
    require_device_accessible(*device, transfers_of(call), team_.size());
  }
}

std::unique_ptr<Task> CudaTeam::make_task(const Algorithm& algorithm, Call& call) {
  Device& device = device_.require();
  const PrimaryContext::Entered entered(device.context());
  const Method method = static_cast<const CudaAlgorithm&>(algorithm).method;
  if (has_deferred_plan(call)) {
    return make_deferred_task(team_, call, *comm_);
  }
  if (const ep::Handle* handle = handle_of(call); handle != nullptr && has_short_plan(*handle)) {
    return make_short_task(team_, call, *comm_, method == Method::low_latency);
  }
  switch (call.op) {
    case Op::count:
      return make_ep_count(team_, call, device);
    case Op::plan:
      return make_ep_plan(team_, call, *comm_, method == Method::low_latency);
    case Op::dispatch:
      return make_ep_dispatch(team_, call, *comm_, method == Method::low_latency);
    case Op::combine:
      return make_ep_combine(team_, call, *comm_);
    case Op::matmul_reduce_scatter:
      return matmuls_.make_task(team_, call, *comm_);
    default:
      return make_collective(method, call);
  }
}

std::unique_ptr<Task> CudaTeam::make_collective(Method method, Call& call) {
  if (is_send_recv(call)) {
    return make_send_recv(team_, call, *comm_);
  }
  if (method == Method::one_shot) {
    return make_packets(team_, call, *comm_, /*two_shots=*/false);
  }
  if (method == Method::two_shot && call.op == Op::allreduce &&
      call.agreed_size <= longest_two_shot_vector(team_.size()) &&
      prefers_packets(comm_->worst_link(), team_.size(), call.agreed_size / team_.size())) {
    return make_packets(team_, call, *comm_, /*two_shots=*/true);
  }
  if (method == Method::copy_engine) {
    return make_copy_engine(team_, call, *comm_);
  }
  return make_bulk(team_, call, *comm_, method == Method::two_shot);
}

void CudaTeam::on_failure() noexcept {
  if (comm_) {
    comm_->abort();
  }
}

void CudaTeam::on_loss(Rank rank) noexcept {
  if (comm_) {
    comm_->lose(rank);
  }
}

void CudaTeam::report_faults() {
  if (comm_) {
    comm_->report_faults();
  }
}

}  // namespace stretto::gpu
