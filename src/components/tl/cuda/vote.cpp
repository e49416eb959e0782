#include "components/tl/cuda/vote.h"

#include <algorithm>

#include "base/clock.h"
#include "core/context.h"
#include "core/service.h"
#include "core/staging/device_memory.h"

namespace stretto::gpu {
namespace {

// The context keeps the postbox going meanwhile, for the ranks that still wait for an answer.
Steps agree_on_worst(Team& team, std::uint32_t round, Link& link) {
  if (team.size() > 1) {
    Channel channel = team.service_channel("cuda vote", round);
    co_await agree(channel, link, [](Link& mine, Link theirs) { mine = std::max(mine, theirs); });
  }
}

Steps await_answer(const Team& team, const Arenas& arenas, Part part, Rank peer) {
  co_await Until([&] {
    team.check(true);
    return arenas.shares_with(part, peer).has_value() || team.has_lost(peer);
  });
}

Steps await_answers(const Team& team, const Arenas& arenas, Part part) {
  for (Rank peer = 0; peer < team.size(); ++peer) {
    co_await await_answer(team, arenas, part, peer);
  }
}

Steps vote(Team& team, Binding* binding, Link& worst) {
  worst = binding != nullptr ? Link::same_gpu : Link::none;
  co_await agree_on_worst(team, 0, worst);
  if (worst == Link::none) {
    co_return;
  }
  Arenas& arenas = binding->arenas();
  arenas.offer_to_all(Part::mailbox);
  co_await await_answers(team, arenas, Part::mailbox);
  if (arenas.shares_with_all(Part::mailbox)) {
    binding->slabs().follow_heap();
    co_await Until([binding] { return binding->slabs().all_answered(); });
  }
  const bool shared = arenas.shares_with_all(Part::mailbox) &&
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
  for (const Part part : {Part::mailbox, Part::rings}) {
    if (!arenas.shares_with(part, peer).has_value()) {
      const PrimaryContext::Entered entered(binding.device().context());
      with_room(team.context(), [&] { arenas.offer(part, peer); });
      team.context().run_to_end(await_answer(team, arenas, part, peer),
                                fmt::format("the first GPU call with {}", team.describe(peer)));
    }
    if (arenas.shares_with(part, peer) != true) {
      return false;
    }
  }
  return true;
}

void await_mapping(Team& team, Binding& binding, ConstBytes buffer) {
  constexpr std::size_t shortest_awaited = 64 * mib;
  constexpr double longest_seconds = 0.5;
  if (buffer.size() >= shortest_awaited && binding.shares_gpu() && binding.is_mapping(buffer)) {
    const double deadline = now() + longest_seconds;
    team.context().run_to_end(
        until([&] { return !binding.is_mapping(buffer) || now() >= deadline; }),
        "mapping a long buffer");
  }
}

void connect_windows(Team& team, Binding& binding) {
  Arenas& arenas = binding.arenas();
  with_room(team.context(), [&] { arenas.require_window(); });
  if (arenas.shares_with_all(Part::window)) {
    return;
  }
  team.context().run_to_end(await_answers(team, arenas, Part::window), "sharing the GPUs' windows");
  for (Rank peer = 0; peer < team.size(); ++peer) {
    if (arenas.shares_with(Part::window, peer) == false) {
      fail(UCC_ERR_NO_RESOURCE, "{} and this rank cannot map each other's window",
           team.describe(peer));
    }
  }
}

}  // namespace stretto::gpu
