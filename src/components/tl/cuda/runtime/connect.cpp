#include "components/tl/cuda/runtime/connect.h"

#include <algorithm>

#include "base/clock.h"
#include "core/context.h"
#include "core/service.h"
#include "core/staging/device_memory.h"

namespace stretto::gpu {
namespace {

// The context progresses the IPC handle exchange meanwhile, for ranks that still wait for a reply.
Steps agree_on_worst(Team& team, std::uint32_t round, Link& link) {
  if (team.size() > 1) {
    Channel channel = team.service_channel("cuda vote", round);
    co_await agree(channel, link, [](Link& mine, Link theirs) { mine = std::max(mine, theirs); });
  }
}

Steps await_reply(const Team& team, const Arenas& arenas, WorkspacePart part, Rank peer) {
  co_await Until([&] {
    team.check(true);
    return arenas.shares_with(part, peer).has_value() || team.has_lost(peer);
  });
}

Steps await_replies(const Team& team, const Arenas& arenas, WorkspacePart part) {
  for (Rank peer = 0; peer < team.size(); ++peer) {
    co_await await_reply(team, arenas, part, peer);
  }
}

Steps vote(Team& team, GpuCommunicator* comm, Link& worst) {
  worst = comm != nullptr ? Link::same_gpu : Link::none;
  co_await agree_on_worst(team, 0, worst);
  if (worst == Link::none) {
    co_return;
  }
  Arenas& arenas = comm->arenas();
  arenas.export_to_all(WorkspacePart::signal_pad);
  co_await await_replies(team, arenas, WorkspacePart::signal_pad);
  if (arenas.shares_with_all(WorkspacePart::signal_pad)) {
    comm->slabs().sync_with_heap();
    co_await Until([comm] { return comm->slabs().all_replied(); });
  }
  const bool shared = arenas.shares_with_all(WorkspacePart::signal_pad) &&
                      cudaStreamSynchronize(comm->device().side_stream()) == cudaSuccess;
  worst = shared ? comm->worst_link() : Link::none;
  co_await agree_on_worst(team, 1, worst);
  comm->agree_on_worst_link(worst);
}

Steps share_semaphores(Team& team, GpuCommunicator& comm, Link& worst) {
  if (team.rank() == 0) {
    comm.create_semaphores();
  }
  co_await Until([&] {
    team.check();
    return comm.received_semaphores();
  });
  worst = comm.semaphores() != nullptr ? comm.worst_link() : Link::none;
  co_await agree_on_worst(team, 2, worst);
}

}  // namespace

bool vote_on_communicator(Team& team, GpuCommunicator* comm) {
  Link worst = Link::none;
  team.context().run_to_end(vote(team, comm, worst), "the team's first GPU call");
  return worst != Link::none;
}

bool vote_on_semaphores(Team& team, GpuCommunicator& comm) {
  Link worst = Link::none;
  team.context().run_to_end(share_semaphores(team, comm, worst),
                            "the team's first copy_engine call");
  return worst != Link::none;
}

bool connect_pair(Team& team, GpuCommunicator& comm, Rank peer) {
  Arenas& arenas = comm.arenas();
  for (const WorkspacePart part : {WorkspacePart::signal_pad, WorkspacePart::rings}) {
    if (!arenas.shares_with(part, peer).has_value()) {
      const PrimaryContext::Entered entered(comm.device().context());
      with_room(team.context(), [&] { arenas.export_to(part, peer); });
      team.context().run_to_end(await_reply(team, arenas, part, peer),
                                fmt::format("the first GPU call with {}", team.describe(peer)));
    }
    if (arenas.shares_with(part, peer) != true) {
      return false;
    }
  }
  return true;
}

void await_mapping(Team& team, GpuCommunicator& comm, ConstBytes buffer) {
  constexpr std::size_t shortest_awaited = 64 * mib;
  constexpr double longest_seconds = 0.5;
  if (buffer.size() >= shortest_awaited && comm.shares_gpu() && comm.is_mapping(buffer)) {
    const double deadline = now() + longest_seconds;
    team.context().run_to_end(until([&] { return !comm.is_mapping(buffer) || now() >= deadline; }),
                              "mapping a long buffer");
  }
}

void connect_windows(Team& team, GpuCommunicator& comm) {
  Arenas& arenas = comm.arenas();
  with_room(team.context(), [&] { arenas.require_window(); });
  if (arenas.shares_with_all(WorkspacePart::window)) {
    return;
  }
  team.context().run_to_end(await_replies(team, arenas, WorkspacePart::window),
                            "sharing the GPUs' windows");
  for (Rank peer = 0; peer < team.size(); ++peer) {
    if (arenas.shares_with(WorkspacePart::window, peer) == false) {
      fail(UCC_ERR_NO_RESOURCE, "{} and this rank cannot map each other's window",
           team.describe(peer));
    }
  }
}

}  // namespace stretto::gpu
