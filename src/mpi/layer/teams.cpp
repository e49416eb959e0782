#include "layer/teams.h"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <set>
#include <unordered_map>

#include "layer/open_mpi.h"

namespace stretto::mpi {
namespace {

constexpr std::size_t max_spare_teams = 4;

struct Identity {
  std::uint64_t id;
  std::vector<int> world_ranks;
};

struct Teams {
  std::mutex mutex;
  std::unordered_map<ucc_team_h, Identity> all;
  std::vector<ucc_team_h> spare;      // Oldest first.
  std::set<std::vector<int>> failed;  // The members of those that could not be made.
};

// Never destroyed, since a program may call MPI_Finalize from a destructor.
Teams& teams = *new Teams;

void destroy(ucc_team_h team) {
  {
    const std::lock_guard held(teams.mutex);
    teams.all.erase(team);
  }
  library.ucc_team_destroy(team);
}

// A team and its id, which is never zero.
using Spare = std::pair<ucc_team_h, std::uint64_t>;

// The newest of these members.
Spare take_spare(const std::vector<int>& world_ranks) {
  const std::lock_guard held(teams.mutex);
  const auto found = std::find_if(teams.spare.rbegin(), teams.spare.rend(), [&](ucc_team_h team) {
    return teams.all.at(team).world_ranks == world_ranks;
  });
  if (found == teams.spare.rend()) {
    return {};
  }
  ucc_team_h team = *found;
  std::erase(teams.spare, team);
  return {team, teams.all.at(team).id};
}

ucc_team_h create(Identity identity, int size, const Job& job) {
  ucc_team_params_t params{
      .mask = UCC_TEAM_PARAM_FIELD_ORDERING | UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_ID,
      .ordering = UCC_COLLECTIVE_POST_ORDERED,
      .id = identity.id};
  params.ep_map.type = identity.world_ranks.empty() ? UCC_EP_MAP_FULL : UCC_EP_MAP_ARRAY;
  params.ep_map.ep_num = size;
  params.ep_map.array = {identity.world_ranks.data(), sizeof(int)};

  ucc_context_h context = job.context();
  ucc_team_h team = nullptr;
  if (library.ucc_team_create_post(&context, 1, &params, &team) != UCC_OK) {
    return nullptr;
  }
  if (job.wait([team] { return library.ucc_team_create_test(team); }) != UCC_OK) {
    library.ucc_team_destroy(team);
    return nullptr;
  }
  const std::lock_guard held(teams.mutex);
  teams.all.emplace(team, std::move(identity));
  return team;
}

bool has_failed(const std::vector<int>& world_ranks) {
  const std::lock_guard held(teams.mutex);
  return teams.failed.contains(world_ranks);
}

void say_once(MPI_Comm comm, const char* cause) {
  static std::atomic_flag has_been_said;
  int rank = 0;
  if (!has_been_said.test_and_set() && PMPI_Comm_rank(comm, &rank) == MPI_SUCCESS && rank == 0) {
    std::fprintf(stderr, "stretto-run: a communicator runs without Stretto, because %s\n", cause);
  }
}

}  // namespace

// The first allreduce also waits for all ranks, however late, so that creation does not time out.
ucc_team_h acquire_team(MPI_Comm comm, const std::vector<int>& world_ranks, Job& job) {
  bool has_session = comm != MPI_COMM_WORLD && has_open_session();
  const auto [spare, spare_id] = has_session ? Spare() : take_spare(world_ranks);
  const bool offers = spare != nullptr && library.stretto_team_status(spare, nullptr) == UCC_OK;
  auto greatest_offer = static_cast<std::int64_t>(offers ? spare_id : 0);
  auto least_offer_negated = -greatest_offer;
  std::uint64_t id = job.unique_id();
  bool failed = has_failed(world_ranks);
  job.take_greatest(comm, has_session, greatest_offer, least_offer_negated, id, failed);
  if (offers && greatest_offer == -least_offer_negated) {
    return spare;
  }
  if (spare != nullptr) {
    destroy(spare);
  }
  if (has_session) {
    say_once(comm, "a session was open at its first collective");
  }
  if (has_session || failed) {
    return nullptr;
  }

  int size = 0;
  check(PMPI_Comm_size(comm, &size));
  ucc_team_h team = create({id, world_ranks}, size, job);
  if (job.all_ranks_of(comm, team != nullptr)) {
    return team;
  }
  if (team != nullptr) {
    destroy(team);
  }
  say_once(comm, "of the error that was logged");
  const std::lock_guard held(teams.mutex);
  teams.failed.insert(world_ranks);
  return nullptr;
}

void release_team(ucc_team_h team) {
  std::unique_lock held(teams.mutex);
  if (teams.all.contains(team)) {
    teams.spare.push_back(team);
  }
  if (teams.spare.size() > max_spare_teams) {
    ucc_team_h oldest = teams.spare.front();
    teams.spare.erase(teams.spare.begin());
    held.unlock();
    destroy(oldest);
  }
}

void destroy_all_teams() {
  teams.spare.clear();
  while (!teams.all.empty()) {
    destroy(teams.all.begin()->first);
  }
}

}  // namespace stretto::mpi
