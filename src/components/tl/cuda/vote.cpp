#include "components/tl/cuda/vote.h"

#include "core/context.h"
#include "core/service.h"

namespace stretto::gpu {
namespace {

// The context keeps the postbox going meanwhile, for the ranks that still wait for an answer.
Steps agree_on(Team& team, std::uint32_t round, bool& yes) {
  if (team.size() > 1) {
    Channel channel = team.service_channel("cuda vote", round);
    co_await agree(channel, yes, [](bool& mine, bool theirs) { mine = mine && theirs; });
  }
}

Steps share_gpus(Team& team, const cudaUUID_t& own, std::span<cudaUUID_t> all) {
  all[team.rank()] = own;
  if (team.size() > 1) {
    Channel channel = team.service_channel("cuda devices");
    co_await share(channel, bytes_of(own), std::as_writable_bytes(all));
  }
}

Steps vote(Team& team, Binding* binding, bool& yes) {
  yes = binding != nullptr;
  co_await agree_on(team, 0, yes);
  if (!yes) {
    co_return;
  }
  std::vector<cudaUUID_t> gpus(team.size());
  co_await share_gpus(team, binding->device().uuid(), gpus);
  yes = binding->survey(gpus);
  co_await Until([binding] { return binding->arenas().all_answered(); });
  yes = yes && binding->arenas().workspace_is_shared() &&
        cudaStreamSynchronize(binding->device().side_stream()) == cudaSuccess;
  co_await agree_on(team, 1, yes);
}

}  // namespace

bool vote_on_binding(Team& team, Binding* binding) {
  bool yes = false;
  team.context().run_to_end(vote(team, binding, yes), "the team's first GPU call");
  return yes;
}

}  // namespace stretto::gpu
