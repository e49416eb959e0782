#include "perf/ep/batch.h"

#include <fmt/format.h>
#include <stretto/request.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace stretto::perf::ep {
namespace {

using launch::check;

template <class Number>
std::string difference(std::string_view name, Number found, Number wanted) {
  return found == wanted
             ? ""
             : fmt::format("  {} is {} instead of {}\n", name, static_cast<std::int64_t>(found),
                           static_cast<std::int64_t>(wanted));
}

bool is_relayed(const Request& request) {
  return launch::choice_of(request.get()).algorithm == "relayed";
}

}  // namespace

void post(const Request& request) {
  check(ucc_collective_post(request.get()), "posting a request");
}

Batch::Batch(RankHandles handles, Workload workload, const Memory& memory)
    : team_(handles.team),
      rank_(handles.rank),
      workload_(std::move(workload)),
      memory_(memory),
      capacities_(choose_capacities(workload_)),
      reference_(std::in_place, workload_, capacities_, rank_, round_),
      rows_(reference_->expected_recv().rows.size()),
      arena_(memory) {
  lay_out_plan();
  if (workload_.dispatches) {
    lay_out_dispatch();
  }
  if (workload_.combines) {
    lay_out_combine();
  }
  arena_.allocate(handles.context);
  arena_.load();
}

void Batch::load(Round round) {
  if (std::exchange(round_, round) != round) {
    reference_.emplace(workload_, capacities_, rank_, round);
    report(difference("the number of rows", reference_->expected_recv().rows.size(), rows_));
  }
  plans_ = 0;
  arena_.load();
}

const Request& Batch::plan() {
  if (!plan_) {
    stretto_ep_handle_h handle = nullptr;
    ucc_coll_req_h request = nullptr;
    check(stretto_ep_plan_init(&plan_args, &handle, &request, team_), "making a plan");
    handle_.reset(handle);
    plan_.reset(request);
  }
  return plan_;
}

stretto_ep_handle_h Batch::handle() {
  plan();
  return handle_.get();
}

Request Batch::count() {
  const stretto_ep_count_args_t args{.struct_size = sizeof args,
                                     .mem_type = plan_args.mem_type,
                                     .sm_budget = plan_args.sm_budget,
                                     .stream = plan_args.stream,
                                     .routing = plan_args.routing,
                                     .send_counts = plan_args.send_counts};
  ucc_coll_req_h request = nullptr;
  check(stretto_ep_count_init(&args, &request, team_), "making a count");
  return {request, ucc_collective_finalize};
}

Request Batch::dispatch(stretto_ep_phase_t phase) {
  dispatch_args.phase = phase;
  ucc_coll_req_h request = nullptr;
  check(stretto_ep_dispatch_init(&dispatch_args, &request, handle()), "making a dispatch");
  return {request, ucc_collective_finalize};
}

Request Batch::combine(stretto_ep_phase_t phase) {
  combine_args.phase = phase;
  ucc_coll_req_h request = nullptr;
  check(stretto_ep_combine_init(&combine_args, &request, handle()), "making a combine");
  return {request, ucc_collective_finalize};
}

stretto_ep_handle_info_t Batch::query(std::int32_t* rows_per_expert) {
  stretto_ep_handle_info_t info{.struct_size = sizeof info, .rows_per_expert = rows_per_expert};
  check(stretto_ep_handle_query(handle(), &info), "querying a handle");
  return info;
}

void Batch::verify(CallSet done, unsigned plans) {
  plans_ = (done & planned) == planned ? plans : 0;
  report(arena_.differences(done));
}

void Batch::verify_plan(ucc_status_t request_status) {
  const ExpectedRecv& expected_recv = reference_->expected_recv();
  std::vector<std::int32_t> rows(workload_.local_experts, -1);
  const stretto_ep_handle_info_t info = query(rows.data());
  std::string text = difference("the plan's status", request_status, reference_->plan_status()) +
                     difference("info.status", info.status, reference_->plan_status()) +
                     difference("info.num_rows", info.num_rows, expected_recv.num_rows) +
                     difference("info.dropped_rows", info.dropped_rows, expected_recv.dropped_rows);
  const auto [found, wanted] =
      std::mismatch(rows.begin(), rows.end(), expected_recv.rows_per_expert.begin());
  if (found != rows.end()) {
    text +=
        difference(fmt::format("info.rows_per_expert[{}]", found - rows.begin()), *found, *wanted);
  }
  report(text);
}

void Batch::verify_traffic(const Request& latest, std::size_t payload_bytes) {
  // A sender may or may not know of a drop, or of a slot that is left out, in time to keep the row.
  if (reference_->drops_anywhere() || workload_.changes_slots) {
    return;
  }
  const Rank my_node = workload_.node_of(rank_);
  const bool relayed = workload_.sums_by_node || is_relayed(latest);
  std::uint64_t remote = 0;
  std::uint64_t slots = 0;
  std::uint64_t network = 0;
  const std::vector<std::int32_t> per_expert = reference_->slots_per_expert();
  Rank nodes = 0;
  for (Rank owner = 0; owner < workload_.ranks(); ++owner) {
    const std::uint64_t tokens =
        owner == rank_ || !inputs().serves(owner) ? 0 : reference_->tokens_for_rank(owner);
    const Rank node = workload_.node_of(owner);
    const bool first_of_node = node == nodes;
    nodes += first_of_node ? 1 : 0;
    remote += tokens;
    if (tokens != 0) {
      const auto first = per_expert.begin() + std::ptrdiff_t{owner} * workload_.local_experts;
      slots += std::reduce(first, first + workload_.local_experts, std::uint64_t{0});
    }
    if (node != my_node) {
      network += !relayed ? tokens : first_of_node ? reference_->tokens_for_node(node) : 0;
    }
  }
  const stretto_ep_handle_info_t info = query();
  // A short call between the mapped buffers of one node's GPUs moves a row for each slot.
  const bool moved_each_slot = memory_.type == UCC_MEMORY_TYPE_CUDA && !workload_.by_rank() &&
                               !relayed && info.remote_bytes == slots * payload_bytes;
  std::string text = difference("info.remote_bytes", info.remote_bytes,
                                (moved_each_slot ? slots : remote) * payload_bytes);
  if (!workload_.nodes.empty()) {
    text += difference("info.network_bytes", info.network_bytes,
                       (workload_.ranks_act_as_nodes ? remote : network) * payload_bytes);
  }
  report(text);
}

std::size_t Batch::dispatch_payload() const {
  return workload_.received_bytes() + workload_.received_scales() * sizeof(std::uint32_t);
}

std::size_t Batch::combine_payload() const {
  return workload_.hidden * bytes_per_element(workload_.combine_type);
}

void Batch::report(const std::string& differences) const {
  if (differences.empty()) {
    return;
  }
  const auto allocators = std::to_array({"ordinary", "library", "chunked"});
  throw Mismatch(fmt::format(
      "rank {} has wrong results in round {}, where bytes of {:#x} mean unwritten:\n{}  "
      "with {}; capacity {}; {}{} buffers",
      rank_, round_.payload, static_cast<int>(Arena::poison), differences, workload_.describe(),
      capacities_[rank_], memory_.shifted ? "shifted " : "",
      allocators[static_cast<std::size_t>(memory_.allocator)]));
}

}  // namespace stretto::perf::ep
