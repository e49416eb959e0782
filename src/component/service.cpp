#include "component/service.h"

#include <algorithm>
#include <limits>

#include "base/clock.h"
#include "component/team.h"
#include "memory/copy.h"

namespace stretto {

// Bruck's allgather: the run of contributions that starts with this rank's doubles each round.
Steps share(Channel& channel, ConstBytes mine, Bytes all) {
  const std::size_t size = channel.size();
  const std::size_t rank = channel.rank();
  const Bytes run = channel.scratch(size * mine.size());
  copy(run, mine);
  for (std::size_t held = 1; held < size; held *= 2) {
    const std::size_t bytes = std::min(held, size - held) * mine.size();
    channel.send((rank + size - held) % size, run.first(bytes));
    channel.receive((rank + held) % size, run.subspan(held * mine.size(), bytes));
    co_await channel.wait();
  }
  std::rotate_copy(run.data(), run.data() + (size - rank) * mine.size(), run.data() + run.size(),
                   all.data());
}

Steps share_with_unmasked(Team& team, Channel& channel, ConstBytes mine, Bytes all,
                          std::function<bool()> is_late, std::string_view how) {
  const std::size_t each = all.size() / team.size();
  channel.skip_lost_ranks();
  channel.accept_shorter(nullptr);
  copy(all.subspan(team.rank() * each, mine.size()), mine);
  for (Rank distance = 1; distance < team.size(); ++distance) {
    const Rank peer = (team.rank() + distance) % team.size();
    channel.receive(peer, all.subspan(peer * each, each));
    channel.send(peer, mine);
  }
  co_await Until([&] {
    if (channel.wait().await_ready()) {
      return true;
    }
    std::vector<Rank> late;
    if (is_late()) {
      channel.list_awaited(late);
    }
    std::ranges::for_each(late, [&](Rank peer) { team.lose_contact(peer, how); });
    return false;
  });
  team.check(/*may_lack_ranks=*/true);
}

Steps share_with_unmasked(Team& team, Channel& channel, ConstBytes mine, Bytes all,
                          const Generation* generation) {
  const double deadline = generation != nullptr ? now() + generation->next_wait_seconds()
                                                : std::numeric_limits<double>::infinity();
  return share_with_unmasked(
      team, channel, mine, all, [deadline] { return now() > deadline; },
      "it did not answer in time when the team took ranks back");
}

Steps or_fail_team(Team& team, Steps exchange) {
  try {
    co_await exchange;
  } catch (const Error& error) {
    team.fail(error);
    throw;
  }
}

}  // namespace stretto
