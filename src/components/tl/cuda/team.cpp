#include "components/tl/cuda/team.h"

#include <algorithm>

#include "components/tl/cuda/kernel_task.h"
#include "components/tl/cuda/transfers.h"
#include "components/tl/cuda/vote.h"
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

bool is_message(const Call& call) {
  return call.domain != 0 && !matches_by_init(call.domain) && call.op == Op::bcast &&
         call.group.size == 2;
}

// A buffer of a call that may be the team's first. It is null on a rank with nothing to move.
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
    binding_.reset();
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

void CudaTeam::open_binding(const Call& call) const {
  if (std::exchange(tried_binding_, true)) {
    return;
  }
  try {
    open_device(call);
    const PrimaryContext::Entered entered(*context_);
    binding_.emplace(team_, *device_, postbox_, settings_, log_);
  } catch (const Error& error) {
    log_.warn("rank {} cannot use its GPU: {}", team_.rank(), error.what());
    postbox_.close(team_);
  }
}

bool CudaTeam::vote(std::optional<bool>& outcome, const std::function<bool()>& ballot) const {
  std::optional<PrimaryContext::Entered> entered;
  if (binding_) {
    entered.emplace(*context_);
  }
  outcome = false;
  try {
    outcome = ballot();
  } catch (const Error& error) {
    team_.fail(error);  // Ranks may now differ in what they think of the vote.
    throw;
  }
  return *outcome;
}

// A binding outlasts a lost vote, since pairs of ranks may still reach each other.
bool CudaTeam::is_bound(const Call& call) const {
  if (!binding_vote_) {
    open_binding(call);
    if (!vote(binding_vote_,
              [this] { return vote_on_binding(team_, binding_ ? &*binding_ : nullptr); })) {
      log_.info("some rank cannot share its GPU, so the team's collectives do without tl/cuda");
    }
  }
  return *binding_vote_;
}

bool CudaTeam::has_signboard() const {
  return signboard_vote_
             ? *signboard_vote_
             : vote(signboard_vote_, [this] { return vote_on_signboard(team_, *binding_); });
}

bool CudaTeam::is_paired(const Call& call) const {
  open_binding(call);
  return binding_ && connect_pair(team_, *binding_, other_of_pair(call.group));
}

bool CudaTeam::user_asks_for(const Algorithm& algorithm) const {
  if (!user_rules_) {
    user_rules_ = team_.context().selector().offer_of(transport_, team_.shape()).user_rules;
  }
  return std::any_of(user_rules_->begin(), user_rules_->end(), [&](const TuneRule& rule) {
    return rule.algorithm[static_cast<std::size_t>(algorithm.op)] == &algorithm;
  });
}

// Defaults are set before the links are known, so here one steps back where they speak against it.
bool CudaTeam::suits(const CudaAlgorithm& algorithm, const Call& call) const {
  switch (algorithm.method) {
    case Method::one_shot: {
      const std::uint64_t block = agreed_longest_block(call);
      return block <= longest_one_shot_block(team_.size()) &&
             (packets_pay(binding_->worst_link(), block) || user_asks_for(algorithm));
    }
    case Method::copy_engine:
      return has_signboard();
    default:
      return true;
  }
}

bool CudaTeam::supports(const Algorithm& algorithm, const Call& call) const {
  const auto& own = static_cast<const CudaAlgorithm&>(algorithm);
  if (is_local(call.op)) {
    return true;
  }
  if (is_message(call)) {
    return own.method == Method::usual && is_paired(call);
  }
  if (call.domain != 0) {
    return false;  // Kernels match in the order of their launches.
  }
  const Datatype type = call.reduction.type();
  if (reduces(call.op) && (type.generic() != nullptr || !kernels_can_reduce(type.handle()))) {
    return false;
  }
  return is_bound(call) && suits(own, call);
}

std::unique_ptr<Task> CudaTeam::make_task(const Algorithm& algorithm, Call& call) {
  open_device(call);
  const PrimaryContext::Entered entered(*context_);
  const Method method = static_cast<const CudaAlgorithm&>(algorithm).method;
  switch (call.op) {
    case Op::count:
      return make_count(team_, call, *device_);
    case Op::plan:
      connect_windows(team_, *binding_);
      return make_plan(team_, call, *binding_, method == Method::low_latency);
    case Op::dispatch:
      return make_dispatch(team_, call, *binding_, method == Method::low_latency);
    case Op::combine:
      return make_combine(team_, call, *binding_);
    case Op::matmul_reduce_scatter:
      return matmuls_.make_task(team_, call, *binding_);
    default:
      return make_collective(method, call);
  }
}

std::unique_ptr<Task> CudaTeam::make_collective(Method method, Call& call) {
  if (is_message(call)) {
    return make_message(team_, call, *binding_);
  }
  if (method == Method::one_shot) {
    return make_one_shot(team_, call, *binding_);
  }
  if (method == Method::copy_engine) {
    connect_windows(team_, *binding_);
    return make_copy_engine(team_, call, *binding_);
  }
  return make_bulk(team_, call, *binding_, method == Method::two_shot);
}

void CudaTeam::on_failure() noexcept {
  if (binding_) {
    binding_->abort();
  }
}

void CudaTeam::on_loss(Rank rank) noexcept {
  if (binding_) {
    binding_->lose(rank);
  }
}

void CudaTeam::report_faults() {
  if (binding_) {
    binding_->report_faults();
  }
}

}  // namespace stretto::gpu
