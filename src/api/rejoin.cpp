#include <stretto/rejoin.h>

#include "api/handles.h"

using namespace stretto;
using namespace stretto::api;

namespace {

static_assert(sizeof(UniqueId) <= sizeof(stretto_ep_unique_id_t));

void take_ranks_back(RankBits (Rendezvous::*call)(double), ucc_team_h team, double timeout_seconds,
                     std::int32_t* admitted) {
  const Rank size = team_of(team).size();
  require(timeout_seconds > 0, "timeout_seconds is {}, but must be positive", timeout_seconds);
  const RankBits ranks = (team->rendezvous().*call)(timeout_seconds);
  for (Rank rank = 0; admitted != nullptr && rank < size; ++rank) {
    admitted[rank] = ranks[rank] ? 1 : 0;
  }
}

void replace_rank(ucc_context_h context, const stretto_ep_unique_id_t* id, Rank rank,
                  stretto_ep_compare_set_t compare_set, void* user_data, ucc_team_h* team) {
  ucc_team_h& result = not_null(team, "team");
  UniqueId content{};
  std::memcpy(&content, not_null(id, "id").bytes, sizeof content);
  std::optional<Store> store;
  if (compare_set != nullptr) {
    store.emplace(compare_set, user_data, content.first_key);
  }
  auto made = std::make_unique<ucc_team>(live(context, "the context"));
  made->start(content, rank, store);
  result = made.release();
}

}  // namespace

STRETTO_EXPORT ucc_status_t stretto_ep_set_store(ucc_team_h team,
                                                 stretto_ep_compare_set_t compare_set,
                                                 void* user_data) {
  return guarded(__func__, [&] {
    const std::uint64_t key = team_of(team).key();
    require(compare_set != nullptr, "compare_set is NULL");
    team->set_store({compare_set, user_data, key});
  });
}

STRETTO_EXPORT ucc_status_t stretto_ep_get_unique_id(ucc_team_h team, stretto_ep_unique_id_t* id) {
  return guarded(__func__, [&] {
    team_of(team);
    not_null(id, "id") = {};
    std::memcpy(id->bytes, &team->rendezvous().id(), sizeof(UniqueId));
  });
}

STRETTO_EXPORT ucc_status_t stretto_ep_replace_rank(ucc_context_h context,
                                                    const stretto_ep_unique_id_t* id, uint32_t rank,
                                                    ucc_team_h* team) {
  return guarded(__func__, [&] { replace_rank(context, id, rank, nullptr, nullptr, team); });
}

STRETTO_EXPORT ucc_status_t stretto_ep_replace_rank_with_store(ucc_context_h context,
                                                               const stretto_ep_unique_id_t* id,
                                                               uint32_t rank,
                                                               stretto_ep_compare_set_t compare_set,
                                                               void* user_data, ucc_team_h* team) {
  return guarded(__func__, [&] {
    require(compare_set != nullptr, "compare_set is NULL");
    replace_rank(context, id, rank, compare_set, user_data, team);
  });
}

STRETTO_EXPORT ucc_status_t stretto_ep_rejoin(ucc_team_h team, double timeout_seconds,
                                              int32_t* admitted) {
  return guarded(__func__,
                 [&] { take_ranks_back(&Rendezvous::rejoin, team, timeout_seconds, admitted); });
}

STRETTO_EXPORT ucc_status_t stretto_ep_admit(ucc_team_h team, double timeout_seconds,
                                             int32_t* admitted) {
  return guarded(__func__,
                 [&] { take_ranks_back(&Rendezvous::admit, team, timeout_seconds, admitted); });
}
