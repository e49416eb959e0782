#include "components/tl/cuda/team.h"

#include <algorithm>

#include "components/tl/cuda/collectives/transfers.h"
#include "components/tl/cuda/runtime/connect.h"
#include "components/tl/cuda/runtime/kernel_task.h"
#include "core/context.h"
#include "core/matmul_call.h"
#include "core/selector.h"
#include "core/staging/device_memory.h"
#include "core/staging/stager.h"
#include "ep/handle.h"

namespace stretto::gpu {
namespace {

const void* sample_of_collective(const Call& call) {
  for (const Buffer* side : {&call.dst, &call.src}) {
    for (Rank rank = 0; rank < call.group.size; ++rank) {
      if (const Bytes some = side->size() != 0 ? side->whole() : side->block(rank); !some.empty()) {
        return some.data();
      }
    }
  }
  return nullptr;
}

bool is_send_recv(const Call& call) {
  return call.domain != 0 && !matches_by_init(call.domain) && call.op == Op::bcast &&
         call.group.size == 2;
}

// A buffer from which to tell the call's GPU. It is null on a rank with nothing to move.
const void* sample_buffer(const Call& call) {
  switch (call.op) {
    case Op::count:
      return ep::details_of<ep::CountCall>(call).args.routing.topk_idx;
    case Op::plan:
      return ep::details_of<ep::HandleCall>(call).handle.plan.routing.topk_idx;
    case Op::matmul_reduce_scatter:
      return matmul_args(call).b.data;
    default:
      return sample_of_collective(call);
  }
}

}  // namespace

CudaTeam::~CudaTeam() {
  if (context_) {
    Stager::release_streams(team_.context());
    const PrimaryContext::Entered entered(*context_);
    comm_.reset();
    matmuls_.close();
    device_.reset();
    release_empty_slabs(team_.context(), Heap::never);
  }
}

void CudaTeam::open_device(const Call& call) const {
  if (!device_) {
    Stager::release_streams(team_.context());
    const int ordinal = device_for(sample_buffer(call));
    const PrimaryContext::Entered entered(context_.emplace(ordinal));
    device_.emplace(ordinal, *context_, settings_, Stager::of(team_.context()));
  }
}

void CudaTeam::open_communicator(const Call& call) const {
  if (std::exchange(tried_communicator_, true)) {
    return;
  }
  try {
    open_device(call);
    const PrimaryContext::Entered entered(*context_);
    comm_.emplace(team_, *device_, ipc_, settings_, log_);
  } catch (const Error& error) {
    log_.warn("rank {} cannot use its GPU: {}", team_.rank(), error.what());
    ipc_.close(team_);
  }
}

bool CudaTeam::vote(std::optional<bool>& outcome, const std::function<bool()>& run_vote) const {
  std::optional<PrimaryContext::Entered> entered;
  if (comm_) {
    entered.emplace(*context_);
  }
  outcome = false;
  try {
    outcome = run_vote();
  } catch (const Error& error) {
    team_.fail(error);  // Ranks may now disagree on the vote's result.
    throw;
  }
  return *outcome;
}

// The communicator is kept after a failed vote, since pairs of ranks may still reach each other.
bool CudaTeam::is_connected(const Call& call) const {
  if (!comm_vote_) {
    open_communicator(call);
    if (!vote(comm_vote_,
              [this] { return vote_on_communicator(team_, comm_ ? &*comm_ : nullptr); })) {
      log_.info("some rank cannot share its GPU, so the team's collectives do without tl/cuda");
    }
  }
  return *comm_vote_;
}

bool CudaTeam::has_semaphores() const {
  return semaphores_vote_
             ? *semaphores_vote_
             : vote(semaphores_vote_, [this] { return vote_on_semaphores(team_, *comm_); });
}

bool CudaTeam::is_pair_connected(const Call& call) const {
  open_communicator(call);
  return comm_ && connect_pair(team_, *comm_, other_of_pair(call.group));
}

bool CudaTeam::user_asks_for(const Algorithm& algorithm) const {
  if (!user_rules_) {
    user_rules_ = team_.context().selector().scores_of(transport_, team_.shape()).user_rules;
  }
  return std::any_of(user_rules_->begin(), user_rules_->end(), [&](const TuneRule& rule) {
    return rule.algorithm[static_cast<std::size_t>(algorithm.op)] == &algorithm;
  });
}

// Default rules are set before the links are known, so an algorithm declines here if the links do
// not suit it.
bool CudaTeam::suits(const CudaAlgorithm& algorithm, const Call& call) const {
  switch (algorithm.method) {
    case Method::one_shot: {
      const std::uint64_t block = agreed_longest_block(call);
      return block <= longest_one_shot_block(team_.size()) &&
             (prefers_packets(comm_->worst_link(), block) || user_asks_for(algorithm));
    }
    case Method::copy_engine:
      return has_semaphores();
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
    return own.method == Method::standard && is_pair_connected(call);
  }
  if (call.domain != 0) {
    return false;  // Kernels match in the order of their launches.
  }
  const Datatype type = call.reduction.type();
  if (reduces(call.op) && (type.generic() != nullptr || !kernels_can_reduce(type.handle()))) {
    return false;
  }
  return is_connected(call) && suits(own, call);
}

std::unique_ptr<Task> CudaTeam::make_task(const Algorithm& algorithm, Call& call) {
  open_device(call);
  const PrimaryContext::Entered entered(*context_);
  const Method method = static_cast<const CudaAlgorithm&>(algorithm).method;
  switch (call.op) {
    case Op::count:
      return make_ep_count(team_, call, *device_);
    case Op::plan:
      connect_windows(team_, *comm_);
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
    return make_one_shot(team_, call, *comm_);
  }
  if (method == Method::copy_engine) {
    connect_windows(team_, *comm_);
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
