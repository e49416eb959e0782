#include "bootstrap/rendezvous.h"

#include <algorithm>
#include <thread>

#include "base/clock.h"
#include "base/hash.h"
#include "bootstrap/shared_table.h"
#include "component/build_id.h"
#include "component/service.h"

namespace stretto {
namespace {

// Members read all addresses from the store before they meet, however short the caller's timeout.
constexpr double least_seconds_to_meet = 30;
// Enough for a member to mask a late one, and to go on to the next exchange.
constexpr double extra_seconds_per_exchange = 3;

RankBits lost_in(const Team& team) {
  RankBits lost;
  for (const Rank rank : team.lost_ranks()) {
    lost.set(rank);
  }
  return lost;
}

Rank first_rank_in(const RankBits& ranks) {
  Rank rank = 0;
  while (rank + 1 < ranks.size() && !ranks[rank]) {
    ++rank;
  }
  return rank;
}

std::uint64_t this_build() { return hash_of(std::string_view(STRETTO_BUILD_ID)); }

// A team that has taken ranks back uses only the transports that have expert calls.
std::uint64_t hash_of_transports(const CoreTeam& team) {
  std::uint64_t hash = 0;
  for (const Selection::Member& member : team.selection().members()) {
    const Transport& transport = *member.instance->transport;
    if (std::ranges::count(transport.algorithms(), Op::plan, &Algorithm::op) != 0) {
      hash = mix(mix(hash, transport.name()), member.instance->terms.rules_hash);
    }
  }
  return hash;
}

std::vector<pid_t> processes_of(const Team& team) {
  std::vector<pid_t> processes(team.size());
  for (Rank rank = 0; rank < team.size(); ++rank) {
    processes[rank] = team.peer(rank).location.pid;
  }
  return processes;
}

std::vector<Location> locations_of(const Team& team) {
  std::vector<Location> locations(team.size());
  for (Rank rank = 0; rank < team.size(); ++rank) {
    locations[rank] = team.peer(rank).location;
  }
  return locations;
}

const UniqueId& with_same_transports(const UniqueId& id, const CoreTeam& team) {
  require(id.transports == hash_of_transports(team),
          "this process differs from the team in its transports, or in a TUNE rule or another "
          "team-wide setting. Compare `ucc_info -ca` on both");
  return id;
}

// Being masked is the only failure that a rank recovers from.
bool has_failed_for_good(const Team& team) {
  return team.failure() != nullptr && !team.has_lost(team.rank());
}

void check_unless_masked(const Team& team) {
  if (has_failed_for_good(team)) {
    team.check(/*may_lack_ranks=*/true);
  }
}

std::optional<Error> try_connect(Bootstrap& bootstrap, const Peer& peer) {
  try {
    bootstrap.connect(peer);
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

bool connects_devices(const CoreTeam& team) {
  return std::ranges::any_of(team.selection().members(), [](const Selection::Member& member) {
    return member.team->connects_devices();
  });
}

// Each member tells every other which ranks it has lost, since its fault reports may come later.
Steps meet(CoreTeam& team, const Generation& generation, std::string_view topic) {
  const RankBits own = lost_in(team);
  std::vector<RankBits> lost(team.size());
  Channel channel = team.service_channel(topic);
  Steps sharing = share_with_unmasked(team, channel, bytes_of(own),
                                      std::as_writable_bytes(std::span(lost)), &generation);
  co_await sharing;
  for (Rank member = 0; member < team.size(); ++member) {
    const RankBits news = team.has_lost(member) ? RankBits() : lost[member] & ~own;
    for (Rank rank = 0; news.any() && rank < team.size(); ++rank) {
      if (news[rank]) {
        team.lose(rank, fmt::format("{} has masked it", team.describe(member)));
      }
    }
  }
}

// The first meeting finds the members that have gone since the table counted them. The second shows
// a rank that all others have heard it, and whom they have lost meanwhile.
Steps begin_on_transports(CoreTeam& team, Generation generation) {
  co_await meet(team, generation, "generation begins");
  if (generation.uses_device) {
    team.note_device_use();
  }
  for (const Selection::Member& member : team.selection().members()) {
    Steps steps = member.team->begin_generation(generation);
    co_await steps;
  }
  co_await meet(team, generation, "generation has begun");
}

}  // namespace

bool Rendezvous::shares_memory(const Team& team) {
  return team.shape().nodes == 1 && team.size() <= SharedTable::max_ranks;
}

std::vector<Location> Rendezvous::locate(const UniqueId& id, Rank rank, const Context& context,
                                         const std::optional<Store>& store) {
  require(id.build == this_build() && id.size <= RankBits().size(),
          "the id is not from stretto_ep_get_unique_id, or is from another build of the library");
  require(rank < id.size, "rank is {}, but the team has {} ranks", rank, id.size);
  if (id.has_store()) {
    require(store.has_value(), "that team has a store, and so must the process that rejoins it");
    return StoredTable::first_locations(*store, id.size);
  }
  if (id.node != context.self().location.node) {
    fail(UCC_ERR_NOT_SUPPORTED, "a process can rejoin a team of one node only on that node");
  }
  return {id.size, context.self().location};
}

Rendezvous::Rendezvous(CoreTeam& team, Bootstrap& bootstrap, const std::optional<Store>& store)
    : team_(team),
      bootstrap_(bootstrap),
      id_{.build = this_build(),
          .node = team.peer(0).location.node,
          .first_key = team.key(),
          .transports = hash_of_transports(team),
          .segment = UniqueId::in_a_store,
          .size = team.size()} {
  if (store) {
    table_ = std::make_unique<StoredTable>(*store, locations_of(team), team.rank(),
                                           bootstrap.own_address());
    return;
  }
  auto table = std::make_unique<SharedTable>(team.key(), processes_of(team), team.rank(),
                                             bootstrap.own_address());
  id_.segment = table->segment();
  table_ = std::move(table);
}

Rendezvous::Rendezvous(CoreTeam& team, Bootstrap& bootstrap, const std::optional<Store>& store,
                       const UniqueId& id)
    : team_(team), bootstrap_(bootstrap), id_(with_same_transports(id, team)) {
  if (id.has_store()) {
    table_ =
        std::make_unique<StoredTable>(store.value(), id.size, team.rank(), bootstrap.own_address());
  } else {
    table_ = std::make_unique<SharedTable>(id.segment, id.first_key, id.size, team.rank(),
                                           bootstrap.own_address());
  }
}

RankBits Rendezvous::rejoin(double timeout_seconds) {
  drain();
  return start_generation(await_generation(Role::rejoins, timeout_seconds).value(),
                          timeout_seconds);
}

RankBits Rendezvous::admit(double timeout_seconds) {
  if (!admits_at_this_call()) {
    return {};
  }
  drain();
  const std::optional<Membership> agreed = await_generation(Role::admits, timeout_seconds);
  return agreed ? start_generation(*agreed, timeout_seconds) : RankBits();
}

// The first member to reach a call decides it. No member passes a call that admits, so a member
// that finds a later call in the table knows that its own does not.
bool Rendezvous::admits_at_this_call() {
  {
    const Context::Entered entered(team_.context());
    team_.check(/*may_lack_ranks=*/true);
  }
  const std::uint64_t call = ++admit_calls_;
  Membership membership;
  try {
    membership = table_->update([this, call](Membership& next) {
      if (!next.masked[team_.rank()] && next.admit_calls < call) {
        next.admit_calls = call;
        next.is_admitting = table_->living(next.waiting).any() ? 1 : 0;
      }
    });
  } catch (const RankReplaced& error) {
    mask_self(error);  // It still answers pings, so the others would wait for its next call.
    throw;
  }
  if (membership.masked[team_.rank()]) {
    fail(UCC_ERR_IO_ERROR, "rank {} is masked, and must call stretto_ep_rejoin", team_.rank());
  }
  return membership.admit_calls == call && membership.is_admitting != 0;
}

void Rendezvous::drain() {
  Scheduler& scheduler = team_.core_context().scheduler();
  const double deadline = now() + team_.core_context().setup_timeout();
  scheduler.wait_until([&] {
    if (now() > deadline) {
      fail(UCC_ERR_TIMED_OUT, "the team's earlier calls did not end within UCC_SETUP_TIMEOUT");
    }
    bool is_busy = scheduler.transport_set_ups().has_run_of(team_);
    scheduler.for_each_open_task([&](Task& task) {
      is_busy = is_busy || (&task.team() == &team_ && !Scheduler::has_ended(task));
    });
    return !is_busy;
  });
  team_.selection().await_replays();
  const Context::Entered entered(team_.context());
  team_.collect_faults();
  team_.context().read_fault_reports();
  check_unless_masked(team_);
}

Rendezvous::OwnView Rendezvous::own_view() {
  const Context::Entered entered(team_.context());
  team_.core_context().scheduler().do_background_work();
  return {.lost = lost_in(team_),
          .has_failed = has_failed_for_good(team_),
          .connects_devices = connects_devices(team_)};
}

// Only a member's masks count: a rank that has been left out may have given up on all the others.
void Rendezvous::record_masks(Membership& membership, const OwnView& view) const {
  if (view.lost[team_.rank()]) {
    membership.masked.set(team_.rank());
  } else if (!membership.masked[team_.rank()]) {
    membership.masked |= view.lost;
  }
}

// One atomic update either starts the next generation with all ranks that wait, or withdraws this
// rank, so no generation counts on a rank that has left the call.
std::optional<Membership> Rendezvous::await_generation(Role role, double timeout_seconds) {
  const double deadline = now() + timeout_seconds;
  std::optional<std::uint64_t> generation;  // The one in which this rank began to wait.
  RankBits missing;
  const auto take_part = [&](Membership& next, const OwnView& view) {
    if (generation && next.generation != *generation) {
      return;
    }
    record_masks(next, view);
    next.waiting.set(team_.rank());
    next.needs_device |= view.connects_devices ? 1 : 0;
    const RankBits absent = table_->living(all_ranks_ & ~next.waiting);
    const bool is_late = now() >= deadline;
    missing = absent & ~next.masked;
    if (missing.none() && !view.has_failed &&
        (absent.none() || next.is_admitting != 0 || is_late)) {
      const RankBits members = table_->living(next.waiting);
      next = {.generation = next.generation + 1,
              .masked = all_ranks_ & ~members,
              .admitted = members & next.masked,
              .uses_device = next.needs_device};
    } else if (is_late || view.has_failed || (role == Role::admits && next.is_admitting == 0)) {
      next.waiting.reset(team_.rank());
      next.is_admitting = role == Role::admits ? 0 : next.is_admitting;
    }
  };

  while (true) {
    const OwnView view = own_view();
    std::uint64_t found = 0;
    Membership membership;
    try {
      membership = table_->update([&](Membership& next) {
        found = next.generation;
        take_part(next, view);
      });
    } catch (const Error& error) {
      mask_self(error);  // It can no longer withdraw.
      throw;
    }
    generation = generation.value_or(found);
    if (membership.generation != *generation) {
      return membership;
    }
    if (!membership.waiting[team_.rank()]) {
      const Context::Entered entered(team_.context());
      check_unless_masked(team_);
      break;
    }
    std::this_thread::sleep_for(table_->nap());
  }
  if (role == Role::rejoins) {
    fail(UCC_ERR_TIMED_OUT,
         "rank {} has called neither stretto_ep_admit nor stretto_ep_rejoin within {} s",
         first_rank_in(missing), timeout_seconds);
  }
  return std::nullopt;
}

// The others count on this rank by now. If it cannot follow, it masks itself, and they go on.
RankBits Rendezvous::start_generation(const Membership& agreed, double timeout_seconds) {
  CoreContext& context = team_.core_context();
  double wait_seconds = std::max(timeout_seconds, least_seconds_to_meet);
  const Generation generation{
      agreed.generation, agreed.admitted, agreed.uses_device != 0, [&wait_seconds] {
        return std::exchange(wait_seconds, wait_seconds + extra_seconds_per_exchange);
      }};
  Steps steps;
  const auto end_set_up = [&] {
    const Context::Entered entered(context);
    steps = {};
    team_.failure_state().must_spare = nullptr;
  };
  try {
    const Members members = find_members(agreed);
    {
      const Context::Entered entered(context);
      change_members(agreed, members);
      steps = begin_on_transports(team_, generation);
    }
    context.scheduler().wait_until([&steps] { return steps.advance(); });
    end_set_up();
    return agree_on_admitted(agreed);
  } catch (...) {
    mask_self(current_error());
    end_set_up();
    throw;
  }
}

// Members may hear of a loss in the last exchange or after it, so the first to end decides for all.
RankBits Rendezvous::agree_on_admitted(const Membership& agreed) {
  RankBits lost_again;
  if (agreed.admitted.any()) {
    const RankBits lost = own_view().lost;
    const Membership latest = table_->update([&](Membership& next) {
      require_membership(agreed, next);
      if (!lost[team_.rank()] && std::exchange(next.has_begun, 1) == 0) {
        next.lost_again = agreed.admitted & lost;
      }
    });
    lost_again = latest.lost_again;
  }
  const Context::Entered entered(team_.context());
  for (Rank rank = 0; rank < team_.size(); ++rank) {
    if (lost_again[rank]) {
      team_.lose(rank, "it was lost again while the team took it back");
    }
  }
  team_.core_context().fault_monitor().broadcast_faults();
  team_.check(/*may_lack_ranks=*/true);
  return agreed.admitted & ~lost_again;
}

void Rendezvous::require_membership(const Membership& agreed, const Membership& latest) const {
  if (latest.generation != agreed.generation || latest.masked[team_.rank()]) {
    fail(UCC_ERR_IO_ERROR, "the other ranks have gone on without rank {}", team_.rank());
  }
}

void Rendezvous::mask_self(const Error& cause) {
  const Context::Entered entered(team_.context());
  team_.lose(team_.rank(), fmt::format("it could not rejoin: {}", cause.what()));
  team_.core_context().fault_monitor().broadcast_faults();
}

Rendezvous::Members Rendezvous::find_members(const Membership& agreed) {
  std::vector<std::vector<std::byte>> addresses(team_.size());
  for (Rank rank = 0; rank < team_.size(); ++rank) {
    addresses[rank] = table_->address_of(rank);
  }
  const Membership latest = table_->read();
  require_membership(agreed, latest);
  Members members{.masked = latest.masked, .addresses = {}};
  for (Rank rank = 0; rank < team_.size(); ++rank) {
    if (!latest.masked[rank]) {
      require(!addresses[rank].empty(), "the store has no address of rank {}", rank);
      members.addresses.push_back(std::move(addresses[rank]));
    }
  }
  return members;
}

void Rendezvous::change_members(const Membership& agreed, const Members& found) {
  const RankBits& masked = found.masked;
  const std::shared_ptr<const AddressTable> address_table = bootstrap_.add_peers(found.addresses);

  // This rank may not have heard of a mask, and nobody masks a process that a store has replaced.
  for (Rank rank = 0; !agreed.admitted[team_.rank()] && rank < team_.size(); ++rank) {
    if (masked[rank] || agreed.admitted[rank]) {
      team_.lose(rank, "the team has taken ranks back without its process");
    }
  }
  team_.core_context().fault_monitor().broadcast_faults();  // A rank that is left out must know.
  team_.end_generation();
  std::vector<const Peer*> members(team_.size());
  const Peer* next_member = address_table->peers.data();
  for (Rank rank = 0; rank < team_.size(); ++rank) {
    members[rank] = masked[rank] ? &team_.peer(rank) : next_member++;
    if (members[rank]->id == team_.peer(rank).id) {
      members[rank] = &team_.peer(rank);
    } else {
      address_tables_[rank] = address_table;
    }
  }
  // The restart pings the members, which it would do over the network if they were not connected.
  std::vector<std::optional<Error>> unreachable(team_.size());
  for (Rank rank = 0; rank < team_.size(); ++rank) {
    if (!masked[rank] && rank != team_.rank()) {
      unreachable[rank] = try_connect(bootstrap_, *members[rank]);
    }
  }
  team_.restart(mix(id_.first_key, agreed.generation), std::move(members));
  admit_calls_ = 0;
  if (agreed.admitted[team_.rank()]) {
    team_.failure_state().must_spare = [this, serving = ~agreed.admitted](Rank peer) {
      return table_->living(RankBits().set(peer) & serving).any();
    };
  }

  for (Rank rank = 0; rank < team_.size(); ++rank) {
    if (masked[rank]) {
      team_.lose(rank, "it was missing when the team took ranks back");
    } else if (const std::optional<Error>& error = unreachable[rank]) {
      team_.lose_contact(rank, error->what());
    }
  }
  // A member that this rank gave up on in an earlier generation is still out of its reach.
  team_.core_context().fault_monitor().check_faults();
}

}  // namespace stretto
