#pragma once

#include <optional>

#include "core/team.h"

namespace stretto::hier {

struct Limits {
  std::size_t scratch_bytes;
  std::size_t bundle_bytes;
};

// Some ranks of a team.
struct SubTeam {
  std::vector<Rank> ranks;
  std::optional<Team> team;  // Absent if this rank is alone.
};

// One rank's view of a team that spans nodes.
//
// The ranks with one index in their nodes form a rail, so a rank's number on its rail is its
// node's. Rail 0 holds the leaders. The other rails exist only if all nodes are equally large.
struct Hierarchy : NonMovable {
  Hierarchy(Team& team, const Limits& limits);

  // Hierarchies of one team need different purposes.
  Steps form(std::string_view purpose);

  bool is_leader() const { return index == 0; }

  Team& team;
  const Grouping& nodes;
  Limits limits;
  Rank node;   // This rank's.
  Rank index;  // This rank's, in its node.
  bool has_equal_nodes;
  bool is_in_node_order = true;  // Whether every node's ranks are consecutive.
  SubTeam neighbours;
  SubTeam rail;

  // Runs take turns in the order of their posts, so that all ranks start sub-calls in one order.
  std::uint64_t turns_given = 0;
  std::uint64_t turns_ended = 0;
};

inline bool has_equal_nodes(const TeamShape& shape) {
  return std::uint64_t{shape.nodes} * shape.most_per_node == shape.size;
}

}  // namespace stretto::hier
