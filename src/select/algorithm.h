// What the selector knows about an algorithm and about a team.
#pragma once

#include <compare>
#include <string_view>

#include "memory/kind.h"
#include "select/op.h"

namespace stretto {

// A transport derives from this to attach the code. Both names are string literals.
// An algorithm's number in a TUNE rule is its place among the transport's algorithms for `op`.
struct Algorithm {
  Op op;
  std::string_view name;
  std::string_view summary;
  MemoryKinds memory = only(MemoryKind::host);
  // Set where upstream UCC's name is accepted and another algorithm of the transport runs.
  std::string_view runs_as = {};
};

// The facts about a team that defaults may depend on. All of its ranks see the same ones.
struct TeamShape {
  Rank size = 1;
  Rank nodes = 1;
  Rank most_per_node = 1;
  bool crowded = false;  // Some member shares its cores with more ranks than there are cores.

  auto operator<=>(const TeamShape&) const = default;
};

}  // namespace stretto
