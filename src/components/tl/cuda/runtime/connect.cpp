#include "components/tl/cuda/runtime/connect.h"

#include <algorithm>

#include "component/context.h"
#include "component/service.h"

namespace stretto::gpu {
namespace {

constexpr std::array parts_for_messages{WorkspacePart::signal_pad, WorkspacePart::rings};

Steps agree_on_worst(Team& team, std::uint32_t round, Link& link) {
  if (team.size() > 1) {
    Channel channel = team.service_channel("cuda vote", round);
    co_await agree(channel, link, [](Link& mine, Link theirs) { mine = std::max(mine, theirs); });
  }
}

Steps await_reply(const Team& team, const Arenas& arenas, WorkspacePart part, Rank peer) {
  co_await Until([&] { return arenas.shares_with(part, peer).has_value() || team.has_lost(peer); });
}

Steps require_shared(const Team& team, const Arenas& arenas, WorkspacePart part, const char* name) {
  for (Rank peer = 0; peer < team.size(); ++peer) {
    co_await await_reply(team, arenas, part, peer);
  }
  for (Rank peer = 0; peer < team.size(); ++peer) {
    if (arenas.shares_with(part, peer) == false) {
      fail(UCC_ERR_NO_RESOURCE, "{} and this rank cannot map each other's {}", team.describe(peer),
           name);
    }
  }
}

Steps await_trial(const Team& team, const LinkTrials& trials, Rank peer) {
  co_await Until([&] { return trials.works(peer).has_value() || team.has_lost(peer); });
}

Steps vote(Team& team, GpuCommunicator* comm, Link& worst) {
  worst = comm != nullptr ? Link::same_gpu : Link::none;
  co_await agree_on_worst(team, 0, worst);
  if (worst == Link::none) {
    co_return;
  }
  Arenas& arenas = comm->arenas();
  arenas.export_to_all(WorkspacePart::signal_pad);
  bool links_work = true;
  for (Rank peer = 0; peer < team.size(); ++peer) {
    co_await await_trial(team, comm->link_trials(), peer);
    links_work = links_work && comm->link_trials().works(peer) == true;
  }
  if (links_work) {
    comm->slabs().sync_with_heap();
    co_await Until([comm] { return comm->slabs().all_replied(); });
  }
  const bool shared =
      links_work && cudaStreamSynchronize(comm->device().side_stream()) == cudaSuccess;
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

Steps vote_on_communicator(Team& team, GpuCommunicator* comm, bool& is_connected) {
  Link worst = Link::none;
  Steps voting = or_fail_team(team, vote(team, comm, worst));
  co_await voting;
  is_connected = worst != Link::none;
}

Steps vote_on_semaphores(Team& team, GpuCommunicator& comm, bool& all_have_them) {
  Link worst = Link::none;
  Steps voting = or_fail_team(team, share_semaphores(team, comm, worst));
  co_await voting;
  all_have_them = worst != Link::none;
}

Steps connect_pair(Team& team, GpuCommunicator& comm, Rank peer) {
  Arenas& arenas = comm.arenas();
  for (const WorkspacePart part : parts_for_messages) {
    if (!arenas.shares_with(part, peer).has_value()) {
      team.context().device_memory().with_room([&] { arenas.export_to(part, peer); });
      co_await await_reply(team, arenas, part, peer);
    }
    co_await await_trial(team, comm.link_trials(), peer);
    if (comm.link_trials().works(peer) != true) {
      break;
    }
  }
}

std::optional<bool> is_pair_connected(const Team& team, const GpuCommunicator& comm, Rank peer) {
  for (const std::optional<bool> step :
       {comm.link_trials().works(peer), comm.arenas().shares_with(WorkspacePart::rings, peer)}) {
    if (step != true) {
      return team.has_lost(peer) ? false : step;
    }
  }
  return true;
}

Steps connect_windows(Team& team, GpuCommunicator& comm) {
  Arenas& arenas = comm.arenas();
  team.context().device_memory().with_room([&] { arenas.require_window(); });
  co_await require_shared(team, arenas, WorkspacePart::window, "window");
}

Steps connect_send_buffers(Team& team, GpuCommunicator& comm) {
  Arenas& arenas = comm.arenas();
  team.context().device_memory().with_room(
      [&] { arenas.export_to_all(WorkspacePart::send_buffers); });
  co_await require_shared(team, arenas, WorkspacePart::send_buffers, "send buffers");
}

}  // namespace stretto::gpu
