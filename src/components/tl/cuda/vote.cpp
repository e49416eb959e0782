#include "components/tl/cuda/vote.h"

#include <algorithm>

#include "core/context.h"
#include "core/service.h"

namespace stretto::gpu {
namespace {

// The context keeps the postbox going meanwhile, for the ranks that still wait for an answer.
Steps agree_on_worst(Team& team, std::uint32_t round, Link& link) {
  if (team.size() > 1) {
    Channel channel = team.service_channel("cuda vote", round);
    co_await agree(channel, link, [](Link& mine, Link theirs) { mine = std::max(mine, theirs); });
  }
}

Steps vote(Team& team, Binding* binding, Link& worst) {
  worst = binding != nullptr ? Link::same_gpu : Link::none;
  co_await agree_on_worst(team, 0, worst);
  if (worst == Link::none) {
    co_return;
  }
  Arenas& arenas = binding->arenas();
  arenas.offer_new_regions();
  co_await Until([&arenas] { return arenas.all_answered(); });
  const bool shared = arenas.workspace_is_shared() &&
                      cudaStreamSynchronize(binding->device().side_stream()) == cudaSuccess;
  worst = shared ? binding->worst_link() : Link::none;
  co_await agree_on_worst(team, 1, worst);
  binding->agree_on_worst_link(worst);
}

Steps share_signboard(Team& team, Binding& binding, Link& worst) {
  if (team.rank() == 0) {
    binding.offer_signboard();
  }
  co_await Until([&] {
    team.check();
    return binding.heard_of_signboard();
  });
  worst = binding.signboard() != nullptr ? binding.worst_link() : Link::none;
  co_await agree_on_worst(team, 2, worst);
}

Steps await_contact(const Team& team, const Arenas& arenas, Rank peer) {
  co_await Until([&] {
    team.check(true);
    return arenas.shares_with(peer).has_value();
  });
}

}  // namespace

bool vote_on_binding(Team& team, Binding* binding) {
  Link worst = Link::none;
  team.context().run_to_end(vote(team, binding, worst), "the team's first GPU call");
  return worst != Link::none;
}

bool vote_on_signboard(Team& team, Binding& binding) {
  Link worst = Link::none;
  team.context().run_to_end(share_signboard(team, binding, worst),
                            "the team's first copy_engine call");
  return worst != Link::none;
}

bool connect_pair(Team& team, Binding& binding, Rank peer) {
  Arenas& arenas = binding.arenas();
  if (!arenas.shares_with(peer).has_value()) {
    arenas.offer_workspace(peer);
    team.context().run_to_end(await_contact(team, arenas, peer),
                              fmt::format("the first GPU call with {}", team.describe(peer)));
  }
  return arenas.shares_with(peer).value_or(false);
}

}  // namespace stretto::gpu
