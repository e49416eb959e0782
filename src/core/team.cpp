// A team in use. team_vote.cpp has how it forms.
#include "core/team.h"

#include <algorithm>

#include "base/hash.h"
#include "core/context.h"
#include "core/faults/watchdog.h"
#include "core/integer_average.h"
#include "core/selector.h"
#include "core/staging/staging_selector.h"
#include "select/score_table.h"

namespace stretto {
namespace {

std::vector<const Peer*> peers_of(const Team& team, std::span<const Rank> ranks) {
  std::vector<const Peer*> peers;
  peers.reserve(ranks.size());
  for (const Rank rank : ranks) {
    peers.push_back(&team.peer(rank));
  }
  return peers;
}

DomainCounters first_counters(const Context& context) {
  const auto first = static_cast<std::uint32_t>(context.counter_start());
  return {first, first};
}

}  // namespace

Team::Team(Context& context, std::shared_ptr<const AddressTable> address_table,
           std::vector<const Peer*> members, Rank rank)
    : context_(context),
      address_table_(std::move(address_table)),
      members_(std::move(members)),
      rank_(rank),
      next_in_order_(first_counters(context)) {
  std::vector<std::uint64_t> node_of_rank;
  node_of_rank.reserve(size());
  std::vector<const Location*> locations;
  locations.reserve(size());
  for (const Peer* member : members_) {
    node_of_rank.push_back(member->location.node);
    locations.push_back(&member->location);
  }
  nodes_ = Grouping(node_of_rank);
  shape_ = shape_of(locations, nodes_);
  shape_.oversubscribed = std::any_of(members_.begin(), members_.end(),
                                      [](const Peer* peer) { return peer->oversubscribed; });
  find_common_transports();
  context.watchdog().add_team(*this);
}

Team::Team(Team& parent, std::span<const Rank> ranks)
    : Team(parent.context_, parent.address_table_, peers_of(parent, ranks),
           static_cast<Rank>(std::find(ranks.begin(), ranks.end(), parent.rank_) - ranks.begin())) {
  root_ = parent.root_;
}

Team::~Team() {
  context_.watchdog().remove_team(*this);
  transports_.clear();  // They may still ask for the failure.
  delete failure_.load();
}

std::optional<Rank> Team::rank_of(std::uint64_t peer_id) const {
  const auto found = std::find_if(members_.begin(), members_.end(),
                                  [&](const Peer* member) { return member->id == peer_id; });
  return found != members_.end() ? std::optional<Rank>(found - members_.begin()) : std::nullopt;
}

std::string Team::describe(Rank rank) const {
  return fmt::format("rank {} ({})", root_->rank_of(peer(rank).id).value(), peer(rank).describe());
}

std::unique_ptr<Task> Team::make_task(std::unique_ptr<Call> owned_call) {
  Call& call = *owned_call;
  if (late_starters_ != 0 && call.memory != MemoryKind::host) [[unlikely]] {
    staging_selector_->await_decisions();
  }
  if (call.reduction.op() == UCC_OP_AVG && could_wrap_on_host(call)) [[unlikely]] {
    return make_average_task(std::move(owned_call));
  }
  for (const Candidate& candidate : scores_->candidates(call.op, call.memory, call.agreed_size)) {
    const Member& member = transports_[candidate.transport_index];
    if ((call.bound_to == nullptr || call.bound_to == member.team.get()) &&
        member.team->supports(*candidate.algorithm, call)) [[likely]] {
      return make_task(candidate, std::move(owned_call));
    }
  }
  if (staging_selector_ && StagingSelector::can_stage(call)) {
    return staging_selector_->stage(std::move(owned_call));
  }
  stretto::fail(UCC_ERR_NOT_SUPPORTED, "no transport of this team takes {} of size {} on {} memory",
                name_of(call.op), call.agreed_size, name_of(call.memory));
}

std::unique_ptr<Task> Team::make_task(const Candidate& choice, std::unique_ptr<Call> owned_call) {
  const Member& member = transports_[choice.transport_index];
  std::unique_ptr<Task> task = member.team->make_task(*choice.algorithm, *owned_call);
  task->owned_call_ = std::move(owned_call);
  ++live_tasks_;
  task->transport_ = member.open->transport;
  task->transport_team_ = member.team.get();
  task->algorithm_ = choice.algorithm;
  if (context_.trace().shows(LogLevel::info) && !is_subteam()) [[unlikely]] {
    trace(*task);
  }
  return task;
}

std::unique_ptr<Task> Team::make_average_task(std::unique_ptr<Call> owned_call) {
  std::unique_ptr<Task> task = make_integer_average(*this, *owned_call);
  task->owned_call_ = std::move(owned_call);
  ++live_tasks_;
  return task;
}

const Candidate* Team::one_sided_choice(MemoryKind memory) const {
  const Candidate* choice = scores_->one_sided(memory);
  if (choice == nullptr) {
    if (const Transport* absent = context_.selector().asks_for_one_sided(shape_, memory)) {
      stretto::fail(UCC_ERR_NOT_SUPPORTED,
                    "a TUNE rule of tl/{0} makes this alltoallv one-sided, but the team does not "
                    "use tl/{0}. Allow it in UCC_TLS, or move the rule to a transport that is used",
                    absent->name());
    }
  }
  return choice;
}

void Team::trace(const Task& task) const {
  const Call& call = task.call();
  context_.trace().info("{}: tl/{} {}, size {}, {} memory{}, rank {} of {}, team {:04x}",
                        name_of(call.op), task.transport().name(), task.algorithm().name,
                        call.agreed_size, name_of(call.memory), call.in_place ? ", in place" : "",
                        call.group.rank, call.group.size, key_ & 0xffff);
}

Channel Team::service_channel(std::string_view topic, std::uint32_t round) {
  return service_channel(Envelope{mix(key_, topic), round});
}

Channel Team::service_channel(const Envelope& envelope) {
  return {wire(), *this, everyone(), envelope};
}

DomainCounters& Team::counters_of(std::uint64_t domain) {
  return domain == 0 ? next_in_order_
                     : next_in_domain_.try_emplace(domain, first_counters(context_)).first->second;
}

}  // namespace stretto
