#include <stretto/ep.h>

#include "api/handles.h"

using namespace stretto;
using namespace stretto::api;

STRETTO_EXPORT ucc_status_t stretto_ep_enable_masking(ucc_team_h team) {
  return guarded(__func__, [&] {
    const Context::Entered entered(team_of(team).context());
    team->enable_masking();
  });
}

STRETTO_EXPORT ucc_status_t stretto_ep_mask_rank(ucc_team_h team, uint32_t rank) {
  return guarded(__func__, [&] {
    CoreTeam& ranks = team_of(team);
    const Context::Entered entered(ranks.context());
    require(ranks.outlives_losses(), "the team needs stretto_ep_enable_masking first");
    require(rank < ranks.size(), "rank is {}, but the team has {} ranks", rank, ranks.size());
    require(rank != ranks.rank(), "rank is {}, but a rank cannot mask itself", rank);
    ranks.lose(rank, fmt::format("{} has masked it", ranks.describe(ranks.rank())));
    ranks.core_context().fault_monitor().broadcast_faults();  // The very next kernel must know.
  });
}

STRETTO_EXPORT ucc_status_t stretto_ep_masked_ranks(ucc_team_h team, int32_t* masked) {
  return guarded(__func__, [&] {
    CoreTeam& ranks = team_of(team);
    not_null(masked, "masked");
    const Context::Entered entered(ranks.context());
    ranks.collect_faults();
    for (Rank rank = 0; rank < ranks.size(); ++rank) {
      masked[rank] = ranks.outlives_losses() && ranks.has_lost(rank) ? 1 : 0;
    }
  });
}

STRETTO_EXPORT ucc_status_t stretto_ep_masked_ranks_on_stream(ucc_team_h team, int32_t* masked,
                                                              void* stream) {
  return guarded(__func__, [&] {
    CoreTeam& ranks = team_of(team);
    not_null(masked, "masked");
    const Context::Entered entered(ranks.context());
    require(ranks.outlives_losses(), "the team needs stretto_ep_enable_masking first");
    if (!ranks.has_lost(ranks.rank())) {
      ranks.check(/*may_lack_ranks=*/true);  // The mask shows no other failure.
    }
    for (const Selection::Member& member : ranks.selection().members()) {
      if (member.team->copy_mask(masked, stream)) {
        ranks.note_device_use();
        return;
      }
    }
    fail(UCC_ERR_NOT_SUPPORTED, "only a team that uses tl/cuda has a mask on the GPU");
  });
}
