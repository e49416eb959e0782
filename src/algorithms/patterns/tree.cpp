#include "algorithms/patterns/tree.h"

namespace stretto {
namespace {

// A builder that joins this rank's edges in one or two k-nomial trees into a Tree.
class TreeBuilder {
 public:
  TreeBuilder(Channel& channel, Rank children)
      : children_(children == 0 ? nullptr : channel.scratch_array<Rank>(children).data()) {}

  // Adds the edges of a tree whose members `rank_of` turns into ranks.
  template <class RankOf>
  TreeBuilder& add(const KnomialTree& level, RankOf rank_of) {
    if (!level.is_root()) {
      parent_ = rank_of(level.parent());
    }
    level.for_each_child([&](RankRange subtree) { children_[count_++] = rank_of(subtree.first); });
    return *this;
  }

  Tree tree() const { return {parent_, {children_, count_}}; }

 private:
  std::optional<Rank> parent_;
  Rank* children_;
  std::size_t count_ = 0;
};

// Starts this rank's edges with those inside its socket, and leaves room for `more_children`.
TreeBuilder within_socket(Channel& channel, Rank leader, Rank radix, const Grouping& sockets,
                          Rank more_children = 0) {
  const std::span<const Rank> members = sockets.members(sockets.group_of(leader));
  const KnomialTree local(sockets.index_in_group(channel.rank()), static_cast<Rank>(members.size()),
                          radix, sockets.index_in_group(leader));
  return TreeBuilder(channel, local.child_count() + more_children).add(local, [&](Rank member) {
    return members[member];
  });
}

Tree over_sockets(Channel& channel, Rank root, Rank radix, const Grouping& sockets) {
  const Rank root_socket = sockets.group_of(root);
  const auto leader_of = [&](Rank socket) {
    return socket == root_socket ? root : sockets.members(socket).front();
  };
  const Rank socket = sockets.group_of(channel.rank());
  const Rank leader = leader_of(socket);
  if (channel.rank() != leader) {
    return within_socket(channel, leader, radix, sockets).tree();
  }
  const KnomialTree leaders(socket, sockets.count(), radix, root_socket);
  return within_socket(channel, leader, radix, sockets, leaders.child_count())
      .add(leaders, leader_of)
      .tree();
}

}  // namespace

Tree make_tree(Channel& channel, Rank root, Rank radix, const Grouping* sockets) {
  if (sockets != nullptr) {
    return over_sockets(channel, root, radix, *sockets);
  }
  const KnomialTree flat(channel.rank(), channel.size(), radix, root);
  return TreeBuilder(channel, flat.child_count()).add(flat, [](Rank rank) { return rank; }).tree();
}

Tree make_socket_tree(Channel& channel, Rank radix, const Grouping& sockets) {
  const Rank leader = sockets.members(sockets.group_of(channel.rank())).front();
  return within_socket(channel, leader, radix, sockets).tree();
}

}  // namespace stretto
