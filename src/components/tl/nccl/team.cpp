#include "components/tl/nccl/team.h"

#include <algorithm>
#include <cstdlib>

#include "base/clock.h"
#include "component/context.h"
#include "component/service.h"
#include "components/cuda/call_buffers.h"
#include "components/tl/nccl/connect.h"
#include "components/tl/nccl/preload.h"
#include "components/tl/nccl/task.h"
#include "config/core_settings.h"

namespace stretto::nccl {
namespace {

constexpr SetUpStep opening{.activity = "opening the GPU", .waits_for_device = true};
constexpr SetUpStep preloading{.activity = "loading NCCL's kernels", .waits_for_device = true};
constexpr SetUpStep connecting{"the team's first NCCL call"};

// NCCL refuses such ranks, so its kernels would only take time and memory.
bool shares_the_only_gpu(const Team& team) {
  int gpus = 0;
  gpu::driver().count_devices(&gpus);
  bool is_shared = gpus == 1 && std::getenv("CUDA_VISIBLE_DEVICES") == nullptr;
  for (Rank rank = 0; is_shared && rank < team.size(); ++rank) {
    is_shared = host_id_of(team.peer(rank)) == host_id();
  }
  return is_shared;
}

}  // namespace

// NCCL frees a communicator together with the ranks of its node, so all go in one order.
NcclTeam::~NcclTeam() {
  if (device_) {
    const gpu::PrimaryContext::Entered entered(device_->context());
    collectives_.reset();
    while (!pairs_.empty()) {
      pairs_.erase(pairs_.begin());
    }
  }
}

void NcclTeam::await_replays() const {
  if (device_ && team_.has_captured()) {
    const gpu::PrimaryContext::Entered entered(device_->context());
    cudaDeviceSynchronize();
  }
}

bool NcclTeam::supports(const Algorithm& algorithm, const Call& call) const {
  if (gpu::is_send_recv(call)) {
    const auto pair = pairs_.find(gpu::other_of_pair(call.group));
    return pair == pairs_.end() || !pair->second.has_ended() || pair->second.is_connected();
  }
  // NCCL matches calls in the order of their launches, and needs exact lengths.
  if (call.domain != 0 || (may_hide_kind(call.op) && team_.context().caller().is_mpi())) {
    return false;
  }
  return (!has_voted_ || collectives_) &&
         (!reduces(call.op) || can_reduce(static_cast<const NcclAlgorithm&>(algorithm), call));
}

bool NcclTeam::can_reduce(const NcclAlgorithm& algorithm, const Call& call) const {
  if (algorithm.method == Method::native) {
    return native_reduction(call.reduction, call.group.size) &&
           !(settings_.is_batch_invariant && rounds(call.reduction));
  }
  const Datatype type = call.reduction.type();
  return type.generic() == nullptr && gpu::kernels_can_reduce(type.handle());
}

// Between GPUs with peer access, tl/cuda reduces in rank order in one kernel.
bool NcclTeam::yields(const Algorithm& algorithm, const Call& /*call*/,
                      bool /*has_user_rule*/) const {
  return static_cast<const NcclAlgorithm&>(algorithm).method == Method::rank_order &&
         team_.shape().nodes == 1 && !is_named_by_rules(algorithm);
}

bool NcclTeam::is_named_by_rules(const Algorithm& algorithm) const {
  if (!named_by_rules_) {
    named_by_rules_ = team_.algorithms_named_by_rules(transport_);
  }
  return std::ranges::count(*named_by_rules_, &algorithm) != 0;
}

std::optional<SetUpStep> NcclTeam::missing_set_up(const Algorithm& /*algorithm*/,
                                                  const Call& call) const {
  if (!has_tried_device_) {
    return opening;
  }
  if (!gpu::is_send_recv(call)) {
    return has_voted_ ? std::nullopt : std::optional(connecting);
  }
  if (needs_preloading_) {
    return preloading;
  }
  const Rank peer = gpu::other_of_pair(call.group);
  return pairs_.contains(peer) && pairs_.at(peer).has_ended()
             ? std::nullopt
             : std::optional(SetUpStep{"the first NCCL message", peer});
}

Steps NcclTeam::set_up(const SetUpStep& step, const Call& call) {
  if (step == preloading) {
    return preload();
  }
  if (step != opening) {
    return step.peer ? connect_pair(*step.peer) : connect_team();
  }
  try {
    return open_device(gpu::device_for(gpu::sample_of_collective(call)));
  } catch (const Error& error) {
    log_.info("rank {} has no GPU: {}", team_.rank(), error.what());
    has_tried_device_ = true;
    return {};
  }
}

// A rank that cannot use its GPU must still vote.
Steps NcclTeam::open_device(int ordinal) {
  try {
    device_.emplace(ordinal, team_.context().device_memory());
    needs_preloading_ = team_.shape().nodes == 1 && !shares_the_only_gpu(team_);
  } catch (const Error& error) {
    log_.warn("rank {} cannot use its GPU: {}", team_.rank(), error.what());
  }
  has_tried_device_ = true;
  co_return;
}

// Inside a node tl/cuda takes the messages, so no communicator loads the kernels before them.
Steps NcclTeam::preload() {
  const std::atomic<bool>& has_ended = preload_kernels(device_->ordinal());
  const double deadline = now() + team_.context().config().get(settings::setup_timeout) / 2;
  co_await Until([&has_ended, deadline] { return has_ended || now() > deadline; });
  needs_preloading_ = false;
}

Steps NcclTeam::connect_team() {
  const Members members{team_.everyone()};
  Steps voting = or_fail_team(team_, connect(team_, members, device(), log_, collectives_));
  co_await voting;
  has_voted_ = true;
}

Steps NcclTeam::connect_pair(Rank peer) {
  for (Rank other = 0; other < team_.size(); ++other) {
    if (other != team_.rank()) {
      pairs_.try_emplace(other, team_, other, device(), log_);
    }
  }
  Pair& pair = pairs_.at(peer);
  pair.invite();
  co_await Until([&pair] { return pair.advance(); });
  team_.check(/*may_lack_ranks=*/true);
}

void NcclTeam::check_arguments(Call& call) {
  if (device_) {
    check_buffers(call, *device_);
  }
}

std::unique_ptr<Task> NcclTeam::make_task(const Algorithm& algorithm, Call& call) {
  const Method method = static_cast<const NcclAlgorithm&>(algorithm).method;
  if (method == Method::rank_order && !scratch_) {
    scratch_ = device_->take_memory(settings_.scratch_bytes);
  }
  CheckedCommunicator& communicator =
      gpu::is_send_recv(call)
          ? pairs_.at(gpu::other_of_pair(call.group)).communicator(call.root == call.group.rank)
          : *collectives_;
  const Bytes scratch(scratch_.get(), scratch_ ? settings_.scratch_bytes : 0);
  return make_nccl_task(team_, call, method, {*device_, communicator, settings_, scratch});
}

template <class Visit>
void NcclTeam::for_each_communicator(Visit visit) {
  if (collectives_) {
    visit(*collectives_);
  }
  for (const auto& [peer, pair] : pairs_) {
    pair.for_each_communicator(visit);
  }
}

void NcclTeam::on_failure() noexcept {
  for_each_communicator([](CheckedCommunicator& communicator) { communicator.watch().abort(); });
}

void NcclTeam::report_faults() {
  for_each_communicator([](CheckedCommunicator& communicator) {
    communicator.watch().report_faults();
    communicator.graph_resources().drop_unused();
  });
  // Set-up makes driver calls, which could block behind one that waits for the held stream.
  if (team_.is_troubled() || team_.context().device_memory().holds_a_stream()) {
    return;
  }
  for (auto& [peer, pair] : pairs_) {
    pair.advance();
  }
}

}  // namespace stretto::nccl
