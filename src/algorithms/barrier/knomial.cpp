// Barrier, fanin and fanout: empty messages that say who has arrived.
#include "algorithms/collectives.h"
#include "algorithms/patterns/tree.h"

namespace stretto {
namespace {

Steps signal_up(Channel& channel, Tree tree) {
  for (const Rank child : tree.children) {
    channel.receive(child, {});
  }
  co_await channel.arrivals();
  if (tree.parent) {
    channel.send(*tree.parent, {});
  }
  co_await channel.wait();
}

Steps signal_down(Channel& channel, Tree tree) {
  if (tree.parent) {
    channel.receive(*tree.parent, {});
    co_await channel.arrivals();
  }
  for (std::size_t child = tree.children.size(); child-- > 0;) {
    channel.send(tree.children[child], {});
  }
  co_await channel.wait();
}

// A dissemination barrier: each round multiplies by `radix` the number of preceding members that a
// member knows to have arrived. It needs no extra round for any count.
template <class RankOf>
Steps disseminate(Channel& channel, Rank member, Rank count, Rank radix, RankOf rank_of) {
  for (std::uint64_t covered = 1; covered < count; covered *= radix) {
    const std::uint64_t end = std::min<std::uint64_t>(count, covered * radix);
    for (std::uint64_t distance = covered; distance < end; distance += covered) {
      channel.send(rank_of(ahead(member, static_cast<Rank>(distance), count)), {});
      channel.receive(rank_of(behind(member, static_cast<Rank>(distance), count)), {});
    }
    co_await channel.wait();
  }
}

// Only each socket's leader signals other sockets.
Steps barrier_over_sockets(Channel& channel, Rank radix, const Grouping& sockets) {
  const Tree local = make_socket_tree(channel, radix, sockets);
  const auto leader_of = [&sockets](Rank socket) { return sockets.members(socket).front(); };
  co_await signal_up(channel, local);
  if (!local.parent) {
    co_await disseminate(channel, sockets.group_of(channel.rank()), sockets.count(), radix,
                         leader_of);
  }
  co_await signal_down(channel, local);
}

Tree tree_for(Channel& channel, const Call& call, const Tuning& tuning) {
  return make_tree(channel, call.root, tuning.barrier_radix, tuning.sockets_for(call));
}

}  // namespace

Steps barrier_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  if (const Grouping* sockets = tuning.sockets_for(call)) {
    return barrier_over_sockets(channel, tuning.barrier_radix, *sockets);
  }
  return disseminate(channel, channel.rank(), channel.size(), tuning.barrier_radix,
                     [](Rank rank) { return rank; });
}

Steps fanin_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  return signal_up(channel, tree_for(channel, call, tuning));
}

Steps fanout_knomial(Channel& channel, const Call& call, const Tuning& tuning) {
  return signal_down(channel, tree_for(channel, call, tuning));
}

}  // namespace stretto
