#include "core/team/team.h"

#include <algorithm>

#include "base/hash.h"
#include "core/selector.h"
#include "core/task/deferred_task.h"
#include "core/task/integer_average.h"

namespace stretto {

CoreTeam::CoreTeam(CoreContext& context, std::shared_ptr<const AddressTable> address_table,
                   std::vector<const Peer*> members, Rank rank)
    : Team(context, std::move(members), rank),
      address_table_(std::move(address_table)),
      order_{.counters = DomainTable(static_cast<std::uint32_t>(context.counter_start()))} {
  health_ = &own_failure_state_;
  wire_ = selection_.wire();
  context.fault_monitor().add_team(*this);
}

CoreTeam::~CoreTeam() {
  core_context().scheduler().transport_set_ups().cancel_all_of(*this);
  core_context().fault_monitor().remove_team(*this);
  selection_.leave_transports();  // They may still use any other part.
  std::erase(root().subteams_, this);
}

std::unique_ptr<Team> CoreTeam::make_subteam(std::span<const Rank> ranks) {
  std::vector<const Peer*> peers;
  peers.reserve(ranks.size());
  for (const Rank rank : ranks) {
    peers.push_back(&peer(rank));
  }
  auto subteam = std::make_unique<CoreTeam>(core_context(), address_table_, std::move(peers),
                                            std::ranges::find(ranks, rank_) - ranks.begin());
  subteam->root_ = root_;
  subteam->health_ = health_;
  root().subteams_.push_back(subteam.get());
  return subteam;
}

Steps CoreTeam::form(std::uint64_t key) {
  CoreContext& context = core_context();
  key_ = key;
  order_.domain_key = mix(key, std::uint64_t{0});
  if (!is_subteam()) {
    has_slow_start_ = compares_arguments_ = size() > 1 && context.compares_arguments();
    context.fault_monitor().note_key(*this);
  }
  co_await selection_.form();
  if (!context.memory_components().empty()) {
    staging_ = context.layers().make_staging(*this);
  }
}

const Config& CoreTeam::config() const { return core_context().selector().config_for(shape_); }

std::vector<const Algorithm*> CoreTeam::algorithms_named_by_rules(
    const Transport& transport) const {
  std::vector<const Algorithm*> named;
  for (const TuneRule& rule : core_context().selector().scores_of(transport, shape_).user_rules) {
    std::ranges::remove_copy(rule.algorithm, std::back_inserter(named), nullptr);
  }
  return named;
}

Wire* CoreTeam::best_wire_among(std::span<const Rank> ranks) const {
  for (const TransportInstance& open : core_context().transports()) {
    const auto has_it = [&](Rank rank) {
      return peer(rank).address(open.transport->name()).has_value();
    };
    if (open.context->wire() != nullptr && std::ranges::all_of(ranks, has_it)) {
      return open.context->wire();
    }
  }
  return nullptr;
}

std::unique_ptr<Task> CoreTeam::make_task(std::unique_ptr<Call> call) {
  std::unique_ptr<Task> task;
  if (call->memory != MemoryKind::host) [[unlikely]] {
    task = make_task_or_defer(*this, *call);
  } else if (call->reduction.op() == UCC_OP_AVG && could_wrap_on_host(*call)) [[unlikely]] {
    task = make_integer_average(*this, *call);
  } else {
    task = make_chosen_task(selection_.choose(*call), *call);
  }
  return adopt(std::move(task), std::move(call));
}

std::unique_ptr<Task> CoreTeam::make_chosen_task(const Candidate* choice, Call& call) {
  if (choice == nullptr) [[unlikely]] {
    return stage_or_refuse(call);
  }
  const Selection::Member& member = selection_.member_for(*choice);
  std::unique_ptr<Task> task = member.team->make_task(*choice->algorithm, call);
  record_choice(*task, member, *choice->algorithm);
  if (core_context().trace().shows(LogLevel::info) && !is_subteam()) [[unlikely]] {
    trace(*task);
  }
  return task;
}

std::unique_ptr<Task> CoreTeam::stage_or_refuse(Call& call) {
  if (std::unique_ptr<Task> task = staging_ ? staging_->stage(call) : nullptr) {
    return task;
  }
  stretto::fail(UCC_ERR_NOT_SUPPORTED, "no transport of this team takes {} of size {} on {} memory",
                name_of(call.op), call.agreed_size, name_of(call.memory));
}

void CoreTeam::record_choice(Task& task, const Selection::Member& member,
                             const Algorithm& algorithm) {
  task.transport_ = member.instance->transport;
  task.transport_team_ = member.team.get();
  task.algorithm_ = &algorithm;
}

std::unique_ptr<Task> CoreTeam::adopt(std::unique_ptr<Task> task, std::unique_ptr<Call> call) {
  task->owned_call_ = std::move(call);
  note_task_made();
  return task;
}

void CoreTeam::note_capture(const Call& call) {
  root().has_captured_ = true;
  // Between nodes all ranks capture the same collectives, and transports need equal signatures.
  if (shape_.nodes == 1) {
    order_.counters.lose_count_of_device_calls();
  }
  if (staging_) {
    staging_->note_capture(call);
  }
}

void CoreTeam::trace(const Task& task) const {
  const Call& call = task.call();
  core_context().trace().info(
      "{}: tl/{} {}, size {}, {} memory{}, rank {} of {}, team {:04x}", name_of(call.op),
      task.transport().name(), task.algorithm().name, call.agreed_size, name_of(call.memory),
      call.in_place ? ", in place" : "", call.group.rank, call.group.size, key_ & 0xffff);
}

}  // namespace stretto
